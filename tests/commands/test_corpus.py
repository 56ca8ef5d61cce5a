"""A campaign's corpus as a folder of transcripts, and that folder as seeds and as a test."""

import re
import shutil
import sys

import pytest

from tests.support import PROGRAMS, compile_program, write_seeds
from tests.support.in_process import backtalk, backtalk_json

pytestmark = pytest.mark.live

LOGIN = ["USER ann", "PASS secret"]
TICKETS = r"""# backtalk transcript
> hail me\n
< fine n=1 me\n
> open box\n
< fine n=2 ticket=qwhzkcbv\n
> grab qwhzkcbv\n
< fine n=3\n
"""


def files_in(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def figure(name, text):
    return int(re.search(rf"^{name} +([\d,]+)", text, re.M)[1].replace(",", ""))


def round_trip(folder, options, server, execs=400, expect=(0, 1)):
    """Returns the campaign's status, and what `check` says with no option but -i."""
    limits = "-o", "out", "--seed", 1, "--execs", execs
    backtalk("fuzz", *options, *limits, "--", *server, cwd=folder, expect=(0, 1))
    backtalk("corpus", "out", cwd=folder)
    checked = backtalk("check", "-i", "corpus", "--", *server, cwd=folder, expect=expect)
    return backtalk_json("status", folder / "out"), checked.stdout


@pytest.fixture(scope="module")
def written(ailing, tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    options = write_seeds(folder, [*LOGIN, "NOOP", "QUIT"], [*LOGIN, "NOOP", "DIE"])
    return folder, *round_trip(folder, options, [ailing])


@pytest.fixture
def folder(written, tmp_path):
    return shutil.copytree(written[0], tmp_path / "copy")


def test_few_cases_keep_the_edges_and_the_finding_fails_the_check(written):
    folder, status, checked = written
    assert 2 < len(files_in(folder / "corpus")) < status["corpus"] / 2
    assert figure("edges", checked) >= status["edges"]
    assert re.search(
        r"Case corpus/finding-\w+.transcript\n(.*\n)*  Finding: SIGSEGV in fall", checked
    )


def test_a_second_run_changes_nothing_but_needless_files_of_its_own(folder):
    corpus = folder / "corpus"
    before, spare = files_in(corpus), next(corpus.glob("case-*"))
    (corpus / "mine.transcript").write_bytes(spare.read_bytes())
    edited = corpus / "case-000000000000.transcript"
    edited.write_bytes(spare.read_bytes())
    spare.write_bytes(spare.read_bytes().replace(b"\n", b"\r\n"))  # as git may check it out
    result = backtalk("corpus", "out", "out", cwd=folder)
    assert "0 files added, 0 removed" in result.stdout
    assert "There are credentials in" in result.stderr
    assert files_in(corpus).keys() == {*before, "mine.transcript", edited.name}


def test_campaigns_merge_and_what_is_then_needless_goes(ailing, folder):
    before = files_in(folder / "corpus").keys()
    (folder / "more").write_text("\n".join([*LOGIN, "NOOP", "FIDGET", "ROLL", "QUIT"]))
    options = "-p", "lines", "-i", "more", "-o", "other", "--execs", 1
    backtalk("fuzz", *options, "--", ailing, cwd=folder)
    assert "1 file added" in backtalk("corpus", "other", "out", cwd=folder).stdout
    after = files_in(folder / "corpus")
    assert [b"FIDGET" in text for name, text in after.items() if name.startswith("seed")] == [True]
    assert {name for name in before if name.startswith("finding")} < after.keys()


def test_a_campaign_without_coverage_removes_no_file(folder):
    before = files_in(folder / "corpus").keys()
    blind = compile_program(folder / "blind", PROGRAMS / "ailing.c", compiler="cc")
    options = "-p", "lines", "-i", "seeds", "--no-tracing", "-o", "other", "--execs", 1
    backtalk("fuzz", *options, "--ignore", "*", "--", blind, cwd=folder)
    backtalk("corpus", "other", cwd=folder)
    assert files_in(folder / "corpus").keys() >= before


def test_a_server_that_refuses_the_login_passes_no_check_and_gets_no_corpus(folder):
    source = (PROGRAMS / "ailing.c").read_text()
    (folder / "locked.c").write_text(source.replace('"secret"', '"other"'))
    (folder / "fixed.c").write_text(source.replace('"DIE")) fall()', '"DIE")) say("502 no")'))
    locked, fixed = (compile_program(folder / n, folder / f"{n}.c") for n in ("locked", "fixed"))
    checked = backtalk("check", "-i", "corpus", "--", fixed, cwd=folder)
    assert re.search(r"Passed: (\d+) of the corpus's \1 other", checked.stdout)
    checked = backtalk("check", "-i", "corpus", "--", locked, cwd=folder, expect=2)
    assert checked.stdout.count("Cannot tell: the server accepts") >= 2
    before = files_in(folder / "corpus")
    refusal = backtalk("corpus", "out", "--", locked, cwd=folder, expect=2)
    assert "fewer requests accepted" in refusal.stderr
    assert files_in(folder / "corpus") == before


def test_a_finding_passes_no_check_that_could_not_show_it(ailing, tmp_path):
    options = *write_seeds(tmp_path, LOGIN, ["USER ann", "PASS wrong"]), "--fail-on-state", "530"
    _, checked = round_trip(tmp_path, options, [ailing], execs=1, expect=2)
    assert "shows only with --fail-on-state, which this run lacks" in checked
    file = next((tmp_path / "corpus").glob("finding-*"))
    file.write_text(file.read_text().replace("needs: ", "needs: asan, "))
    options = "-i", "corpus", "--fail-on-state", "599"
    checked = backtalk("check", *options, "--", ailing, cwd=tmp_path, expect=2)
    assert "shows only with ASan, which" in checked.stdout


def test_a_campaign_whose_only_seed_fails_gets_a_corpus(ailing, tmp_path):
    round_trip(tmp_path, write_seeds(tmp_path, [*LOGIN, "DIE"]), [ailing], execs=1, expect=1)
    (seed,) = (tmp_path / "corpus").glob("seed-*")
    assert seed.read_text().endswith("> PASS secret\\r\\n\n")


@pytest.mark.parametrize("program", ["./missing", "missing"])
def test_a_missing_server_is_not_taken_for_a_campaign(folder, program):
    refusal = backtalk("corpus", "out", "--", program, cwd=folder, expect=2).stderr
    assert "missing" in refusal
    assert "no campaign" not in refusal
    refusal = backtalk("corpus", "out", "typo", "--", program, cwd=folder, expect=2).stderr
    assert "no campaign in typo" in refusal


def test_it_says_to_give_the_reply_port_again(tmp_path):
    receiver = compile_program(tmp_path / "receiver", PROGRAMS / "receiver.c")
    options = *write_seeds(tmp_path, ["HELLO"]), "--udp", "--reply-port", 2123, "--execs", 1
    server = receiver, "udp", "answer", "reply-port=2123"
    backtalk("fuzz", *options, "-o", "out", "--", *server, cwd=tmp_path)
    result = backtalk("corpus", "out", cwd=tmp_path)
    assert "Give --reply-port 2123 too" in result.stdout + result.stderr


def test_a_udp_corpus_goes_round_and_mixes_with_no_other(ailing, folder, tmp_path):
    options = [*write_seeds(tmp_path, ["NOOP", "ROLL"]), "--udp"]
    status, checked = round_trip(tmp_path, options, [ailing, "udp"])
    assert "4242 (UDP" in checked
    assert figure("edges", checked) >= status["edges"]
    refusal = backtalk("corpus", "out", "-o", folder / "corpus", cwd=tmp_path, expect=2)
    assert re.search("speaks lines over UDP, and .* speaks lines over TCP", refusal.stderr)


@pytest.mark.servers  # for the keys
def test_a_tls_corpus_goes_round(keys, tmp_path):
    server = sys.executable, "-S", PROGRAMS / "tls_lines.py", keys, "at-once", "nothing"
    options = [*write_seeds(tmp_path, ["NOOP"]), "--tls"]
    status, checked = round_trip(tmp_path, options, server, execs=40)
    assert "< 250 done" in checked
    assert figure("edges", checked) >= status["edges"] > 0


def test_a_learned_reference_stays_live(tmp_path):
    (tmp_path / "seed").write_text(TICKETS)
    server = compile_program(tmp_path / "tickets", PROGRAMS / "tickets.c"), "text"
    round_trip(tmp_path, ["-p", "raw", "-i", "seed"], server, execs=1)
    options = "-i", "corpus", "--keep-randomness"
    checked = backtalk("check", *options, "--", *server, cwd=tmp_path).stdout
    assert re.search(r"> grab (?!qwhzkcbv)\w+.*\n  < fine", checked)
