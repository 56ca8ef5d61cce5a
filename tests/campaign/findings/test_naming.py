"""Faults of a C server that are easy to name wrongly, and its failures without a signal."""

import pytest

from backtalk._campaign.findings.faults import describe_all
from backtalk._triage.grouping import context_of, is_same_bug
from tests.support import (
    PROGRAMS,
    backtalk,
    backtalk_json,
    case,
    compile_program,
    run_cases,
    target_for,
    write_seeds,
)

pytestmark = pytest.mark.live

COMPILERS = ["gcc", "clang", "clang-19"]


def built(folder, *flags, compiler="gcc"):
    arguments = "-g", "-O0", "-w", *flags, PROGRAMS / "misbehaving.c", "-ldl"
    return compile_program(folder / "server", *arguments, compiler=compiler)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return built(tmp_path_factory.mktemp("bin"))


def faults(program, *conversations, arguments=(), **settings):
    target = target_for(program, program.parent, *arguments, **settings)
    cases = [case(*each.split(",")) for each in conversations]
    outcomes = run_cases(target, "restart", cases)
    return [fault for pair in zip(outcomes, cases, strict=True) for fault in describe_all(*pair)]


def titles(found):
    return [each.title for each in found]


def test_a_title_looks_past_fatal_wrappers(plain):
    assert titles(faults(plain, "open", "abort")) == ["SIGABRT in open_box", "SIGABRT in cmd_abort"]


def test_two_calls_in_one_function_are_two_bugs(plain):
    who, where, again = faults(plain, "who", "where", "hello,who")
    assert who.title == where.title == "SIGSEGV in initial"
    assert is_same_bug(who, again)
    assert not is_same_bug(who, where)


def test_one_loop_is_one_hang(plain):
    one, other = faults(plain, 'this "', 'that "', timeout_s=0.2)
    assert one.title == other.title == "hang in unquote"
    assert is_same_bug(one, other)


def test_an_exit_and_the_users_own_rules_are_findings(plain, tmp_path):
    seeds = write_seeds(
        tmp_path, ["hello"], ["hello", "quit"], ["hello", "warn"], ["hello", "busy"]
    )
    rules = "--fail-on-output", "^BUG: .*books", "--fail-on-state", "451"
    options = *seeds, *rules, "--execs", 5, "--seed", 1, "-o", "out"
    backtalk("fuzz", *options, "--", plain, cwd=tmp_path, expect=1)
    found = backtalk_json("findings", tmp_path / "out")
    assert [(each["kind"], each["title"], len(each["messages"])) for each in found] == [
        ("exit", "exit status 3 in answer", 1),
        ("output", "output matches ^BUG: .*books", 1),
        ("state", "state 451 after BUSY", 1),
    ]
    assert (tmp_path / "out/findings/1/reproduce.py").exists()
    assert "cannot see" in (tmp_path / "out/findings/2/README.txt").read_text()
    assert "BAD_REPLY)" in (tmp_path / "out/findings/3/reproduce.py").read_text()


@pytest.mark.servers
@pytest.mark.parametrize("compiler", COMPILERS)
def test_no_title_names_a_helper_of_asan(tmp_path, compiler):
    (tmp_path / "plugin.c").write_text("void in_plugin(void) { char a[1], n = 1; a[n] = 0; }")
    flags = "-fsanitize=address", "-g", "-O0", "-w", "-shared", "-fPIC"
    compile_program(tmp_path / "plugin.so", *flags, tmp_path / "plugin.c", compiler=compiler)
    program = built(tmp_path, "-fsanitize=address", "-rdynamic", compiler=compiler)
    found = faults(program, "scan", "search", "gather", "plugin", arguments=["./plugin.so"])
    names = [title.partition(" in ")[2] for title in titles(found)]
    assert names == ["scan", "search", "gather", "in_plugin"], found


@pytest.mark.servers
@pytest.mark.parametrize("compiler", COMPILERS)
def test_each_race_is_a_finding(tmp_path, compiler):
    program = built(tmp_path, "-fsanitize=thread", compiler=compiler)
    hit, miss, again = faults(program, "hit,miss", "miss")
    assert hit.title == "data race in count_hit (misbehaving.c:22)"
    assert (miss.kind, context_of(miss)) == ("race", "against count_miss")
    assert is_same_bug(miss, again)
    assert not is_same_bug(hit, miss)


@pytest.mark.servers
def test_an_unsigned_overflow_is_not_called_signed(tmp_path):
    program = built(tmp_path, "-fsanitize=unsigned-integer-overflow", compiler="clang")
    assert titles(faults(program, "take")) == ["unsigned-integer-overflow in take"]


@pytest.mark.servers
def test_an_uncaught_exception_of_cxx_is_named_where_it_was_thrown(tmp_path):
    (tmp_path / "plugin.cc").write_text(
        '#include <vector>\nextern "C" void in_plugin() { std::vector<int>().at(1); }'
    )
    flags = "-g", "-O0", "-shared", "-fPIC"
    compile_program(tmp_path / "plugin.so", *flags, tmp_path / "plugin.cc", compiler="g++")
    (fault,) = faults(built(tmp_path), "plugin", arguments=["./plugin.so"])
    assert (fault.kind, fault.title) == ("exception", "uncaught exception in in_plugin")
