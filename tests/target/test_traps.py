"""Block coverage of programs that were not built for it."""

import platform
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from backtalk._model.events import Entry
from backtalk._model.outcome import Verdict
from backtalk._model.settings.target import ExecutorKind
from backtalk._search.feedback.coverage import Coverage, edges_of
from backtalk._target.coverage import block_cache
from backtalk._target.coverage.basic_blocks import read_code
from backtalk._target.coverage.own_code import is_own
from backtalk._workers.process import run_job
from tests.support import PROGRAMS, case, compile_program, replies, run_cases, target_for
from tests.support.in_process import backtalk, backtalk_json

pytestmark = [
    pytest.mark.live,
    pytest.mark.skipif(platform.machine() != "x86_64", reason="traps are only for x86-64"),
]


@pytest.fixture
def stock(tmp_path):
    build_plug_in(tmp_path, "cc")
    return compile_program(tmp_path / "server", PROGRAMS / "trapped.c", "-O0", "-s", compiler="cc")


def build_plug_in(folder, compiler):
    flags = "-O0", "-DPLUG_IN", "-shared", "-fPIC", "-s"
    compile_program(folder / "plug-in.so", PROGRAMS / "trapped.c", *flags, compiler=compiler)


class Job:
    """Calls `function(server, executor)`, and also gives the notices."""

    def __init__(self, seed, function):
        self.seed, self.function = seed, function

    def run(self, server, link):
        server.play(self.seed)
        notices = []
        executor = server.executor([Entry(1, self.seed)], notices.append)
        return self.function(server, executor), [each.text for each in notices]


def with_executor(program, function, seed=("OPEN", "OPEN"), **settings):
    target = target_for(program, program.parent, **settings)
    return run_job(target, Job(case(*seed), function), lambda event: None)


def blocks(outcome):
    return set(edges_of(outcome.features).tolist())


def _known_and_new(server, executor):
    old, new = case("OPEN", "OPEN a"), case("OPEN", "OPEN k")
    coverage, whole = Coverage(), [executor.run(each, 1) for each in (old, old, new)]
    coverage.add(whole[0].features)
    executor.stop()
    server.process.known_edges = coverage.known
    partial = [executor.run(each, 1) for each in (old, new, new)]
    with server.process.all_edges():
        whole.append(executor.run(new, 1))
    return list(map(blocks, whole)), list(map(blocks, partial))


@pytest.mark.parametrize("kind", ["restart", "reconnect", "fork", "snapshot"])
def test_only_unknown_blocks_trap_unless_all_are_asked_for(stock, kind):
    (whole, partial), _ = with_executor(stock, _known_and_new, executor=ExecutorKind(kind))
    old, old_again, new, new_again = whole
    assert len(old) > 10
    assert (old_again, new_again) == (old, new)
    assert len(new - old) == 1
    assert partial == [set(), new - old, new - old]


def _signals(server, executor):
    outcome = executor.run(case("BREAK", "THREAD", "SUSPEND", "JAIL"))
    return outcome, executor.run(case("DIE")), executor.run(case("OPEN"))


def test_the_servers_own_signals_masks_and_filters_work_as_without_traps(stock):
    (outcome, died, later), notices = with_executor(stock, _signals)
    assert replies(outcome) == ["200 10", "200 1", "200 1", "200 0"]
    assert (outcome.verdict, notices) == (Verdict.OK, [])
    assert died.crash.signal == signal.SIGTRAP
    assert later.features


def test_a_sleep_that_is_cut_short_returns_under_a_filter_even_without_traps(stock):
    target = target_for(stock, stock.parent, tracing=False)
    (outcome,) = run_cases(target, "restart", [case("JAIL 60")])
    assert replies(outcome) == ["200 0"]


def _hiding(server, executor):
    return [(executor.run(case("HIDE")), executor.run(case("OPEN"))) for _ in range(11)]


def test_a_death_by_our_trap_is_no_fault_and_many_end_the_traps(stock):
    runs, (notice,) = with_executor(stock, _hiding)
    assert {(hiding.verdict, *replies(hiding)) for hiding, _ in runs} == {(Verdict.OK, "200 0")}
    assert [bool(later.features) for _, later in runs] == [True] * 10 + [False]
    assert "many cases end in SIGTRAP only with them" in notice


def _inspecting(server, executor):
    return executor.run(case("INSPECT"))


def test_a_server_that_sees_its_traps_gets_none(stock):
    outcome, (notice,) = with_executor(stock, _inspecting, seed=["INSPECT"])
    assert (replies(outcome), outcome.features) == (["200 0"], b"")
    assert "got 200 500, but got 200 without them" in notice


def _confirming(server, executor):
    with_traps = executor.run(case("INSPECT"))
    executor.stop()
    return with_traps.path, server.reference().run(case("INSPECT"))


def test_a_finding_is_tried_without_traps(stock):
    (path, plain), _ = with_executor(stock, _confirming)
    assert (path, plain.path, plain.features) == (["220", "200", "500"], ["220", "200"], b"")


def _plugging(server, executor):
    # The first load only lists the plug-in. In the last case it is loaded for the second time.
    _, a, b = (blocks(executor.run(case("PLUG", f"PLUG {letter}"))) for letter in "aab")
    return a != b, [each.source for each in server.reach(a)]


@pytest.mark.parametrize(
    ("compiler", "sources"), [("cc", ["traps"]), ("backtalk-cc", ["compiled in", "traps"])]
)
def test_a_plug_in_counts_beside_a_stock_program(stock, compiler, sources):
    build_plug_in(stock.parent, compiler)
    assert with_executor(stock, _plugging)[0] == (True, sources)


def test_a_stripped_program_is_guided_to_its_fault(stock, tmp_path):
    (tmp_path / "seed.raw").write_bytes(b"OPEN kaaa\r\n")
    server = "-p", "lines", "-i", "seed.raw", "--", stock
    shown = backtalk("check", *server, cwd=tmp_path).stdout
    assert re.search(r"coverage +\d+ of \d+ blocks \(traps\)", shown)
    limits = "--seed", 1, "--execs", 200_000, "--stop-on-finding"
    backtalk("fuzz", "-o", "out", *limits, *server, cwd=tmp_path, expect=1)
    (finding,) = backtalk_json("findings", tmp_path / "out")
    assert finding["reproduced"] == finding["attempts"]
    assert re.search(rb"k\d[A-Z]", bytes.fromhex(finding["messages"][-1]))
    status = backtalk_json("status", tmp_path / "out")
    (reach,) = status["coverage"]
    assert (reach["source"], reach["unit"], reach["reached"]) == ("traps", "block", status["edges"])
    assert reach["reached"] < reach["total"]


@pytest.mark.parametrize("flags", [("-O2",), ("-O0", "-no-pie")])
def test_each_block_begins_at_an_instruction_and_each_jump_leads_to_one(tmp_path, flags):
    program = compile_program(tmp_path / "server", PROGRAMS / "server.c", *flags, compiler="cc")
    listing = subprocess.check_output([shutil.which("objdump"), "-dj.text", program], text=True)
    instructions = {int(each, 16) for each in re.findall(r"^ +(\w+):\t.*\t", listing, re.M)}
    targets = {int(each, 16) for each in re.findall(r"\tj\w+ +(\w+) <main\+", listing)}
    code = read_code(program.read_bytes())
    assert targets
    assert targets <= {code.address + int(each) for each in code.blocks} <= instructions


def test_a_function_that_holds_data_gets_no_trap(tmp_path):
    (source := tmp_path / "table.s").write_text(
        ".text\nplain: .cfi_startproc\nret\n.cfi_endproc\n"
        "mixed: .cfi_startproc\njz 1f\nret\n.byte 0xe8\n1: ret\n.fill 4, 1, 0x90\n.cfi_endproc\n"
    )
    library = compile_program(tmp_path / "table.so", source, "-shared", "-nostdlib", compiler="cc")
    code = read_code(image := library.read_bytes())
    assert [code.content[each] for each in code.blocks] == [0xC3]
    assert read_code(image[:200]) is None


def _total(server, executor):
    return server.coverage.traps.total()


def test_a_large_modules_blocks_are_cached_and_a_damaged_file_is_ignored(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (filler := tmp_path / "filler.c").write_text('__asm__(".text\\n.skip 300000");')
    program = compile_program(tmp_path / "large", PROGRAMS / "trapped.c", filler, compiler="cc")
    total = with_executor(program, _total)[0]
    (file,) = (tmp_path / "cache/backtalk/blocks").iterdir()
    whole, data = file.read_bytes(), block_cache.load(file.name)
    block_cache.store(block_cache.CacheEntry(file.name, data[:-4]))
    assert with_executor(program, _total)[0] == total - 1
    file.write_bytes(whole[:-4])
    assert with_executor(program, _total)[0] == total
    assert file.read_bytes() == whole
    block_cache.store(block_cache.CacheEntry("../outside", data))
    assert not (tmp_path / "cache/backtalk/outside").exists()


@pytest.mark.parametrize(
    ("path", "program", "expected"),
    [
        ("/usr/sbin/proftpd", "/usr/sbin/proftpd", True),
        ("/usr/lib/proftpd/mod_tls.so", "/usr/sbin/proftpd", True),
        ("/opt/ftp/libparser.so", "/usr/sbin/proftpd", True),
        ("/usr/lib/x86_64-linux-gnu/libssl.so.3", "/usr/sbin/proftpd", False),
        ("/usr/lib/dovecot/imap", "/usr/lib/dovecot/imap", True),
        ("/usr/bin/timeout", "/usr/bin/timeout", False),
        ("/opt/node/bin/node", "/opt/node/bin/node", False),
        ("/opt/tools/bin/uv", "/opt/tools/bin/uv", False),
        ("/opt/jdk/lib/libnet.so", "/opt/jdk/bin/java", False),
        ("/app/parser.so", "/usr/bin/python3.11", True),
        ("/app/venv/site-packages/yaml/_yaml.so", "/usr/bin/python3.11", False),
    ],
)
def test_which_modules_are_the_servers_own(path, program, expected):
    assert is_own(Path(path), Path(program), {Path("/usr/sbin/proftpd")}) is expected
