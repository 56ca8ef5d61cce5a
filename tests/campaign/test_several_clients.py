"""From a seed of one connection to faults between clients, and their reproducers."""

import re

import pytest

from backtalk._model.case import count_connections
from backtalk._store.reader import CampaignReader
from tests.support import PROGRAMS, compile_program, write_seeds
from tests.support.in_process import backtalk, backtalk_json
from tests.support.reproducers import reproduce

pytestmark = pytest.mark.live

SEED = "LOGIN ann", "TOPIC a", "SHOW", "SAY hi"


@pytest.fixture(scope="module")
def lobby(tmp_path_factory):
    return compile_program(tmp_path_factory.mktemp("bin") / "lobby", PROGRAMS / "lobby.c")


def fuzz(folder, server, *options, expect):
    options = *write_seeds(folder, SEED), "--seed", 1, "-o", "out", *options
    return backtalk("fuzz", *options, "--", *server, cwd=folder, expect=expect)


def kept_cases(folder):
    with CampaignReader(folder / "out") as store:
        return [entry.case for entry in store.entries()]


@pytest.mark.parametrize(
    ("trait", "title", "requests", "shown"),
    [
        ("later", "SIGSEGV in show_topic", 2, r"> TOPIC.*> SHOW"),
        ("together", "SIGSEGV in say", 3, r"1> LOGIN.*client 2 connects.*2> LOGIN.*1> SAY"),
    ],
)
def test_a_fault_between_two_clients(lobby, tmp_path, trait, title, requests, shown):
    fuzz(tmp_path, (lobby, trait), "--execs", 100_000, "--stop-on-finding", expect=1)
    (finding,) = backtalk_json("findings", tmp_path / "out")
    assert (finding["title"], finding["reproduced"]) == (title, 5)
    assert (finding["connections"], len(finding["messages"])) == (2, requests)

    files = tmp_path / "out/findings/1"
    assert reproduce(files, lobby, trait).returncode == 1
    assert reproduce(files, lobby).returncode == 0
    assert re.search(shown, backtalk("replay", "out", 1, cwd=tmp_path, expect=1).stdout, re.S)
    as_seed = "check", "-i", "conversation.transcript", "--", lobby, trait
    assert title in backtalk(*as_seed, cwd=files, expect=1).stdout


def test_one_client_does_not_meet_it(lobby, tmp_path):
    fuzz(tmp_path, (lobby, "together"), "--execs", 1500, "--no-several-clients", expect=0)
    assert set(map(count_connections, kept_cases(tmp_path))) == {1}


def test_few_cases_get_a_second_client_where_clients_share_nothing(tmp_path):
    server = compile_program(tmp_path / "server", PROGRAMS / "server.c")
    fuzz(tmp_path, [server], "--execs", 3000, expect=(0, 1))
    counts = list(map(count_connections, kept_cases(tmp_path)))
    assert len(counts) > 10
    assert sum(count > 1 for count in counts) <= 1


@pytest.mark.parametrize("method", ["auto", "aflnet"])
def test_a_server_that_answers_only_after_a_half_close(lobby, tmp_path, method):
    options = "--execs", 5000, "--stop-on-finding", "--timeout", "200ms", "--method", method
    result = fuzz(tmp_path, (lobby, "eof"), *options, expect=1)
    assert "answers only after a half-close" in result.stdout + result.stderr
    (finding,) = backtalk_json("findings", tmp_path / "out")
    assert (finding["title"], finding["connections"]) == ("SIGABRT in answer_at_end", 1)
    assert reproduce(tmp_path / "out/findings/1", lobby, "eof").returncode == 1
