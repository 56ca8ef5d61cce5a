"""backtalk.toml, and how flags combine with it."""

import codecs
import os
from dataclasses import replace
from pathlib import Path

import pytest

from backtalk._commands.config import Config
from backtalk._commands.fuzz import fuzz
from backtalk._commands.observer import Observer
from backtalk._commands.options import Options
from backtalk._model.errors import SetupError
from backtalk._model.settings.search import PRESETS, Method, SeedSelector, StateSelector, Variant
from backtalk._model.settings.target import Inputs, Limits, Remote, Transport
from backtalk._model.settings.workers import AUTO_JOBS, WorkerSettings
from tests.support import target_for

TEXT = """\
# café
command = ["./server", "-p", 21]
seeds = "seeds"
data = "root"
port = 21
udp = true
keep-sleeps = true
startup_timeout = "1m"
time = 90

[protocol]
delimiter = "\\n"
"""
FORMS = {
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": TEXT.replace("\n", "\r").encode(),
    "bom": codecs.BOM_UTF8 + TEXT.encode(),
    "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "no last line end": TEXT.rstrip().encode(),
}


def config(folder, data=TEXT):
    (folder / "backtalk.toml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return Config.find(folder / "backtalk.toml")


def options(folder, text=TEXT, **given):
    return Options(given, config(folder, text))


def test_values_and_paths_are_relative_to_the_file(tmp_path):
    inputs = options(tmp_path).inputs
    target = inputs.target
    assert (target.command, target.directory) == (("./server", "-p", "21"), tmp_path)
    assert (inputs.seeds, target.data) == ((tmp_path / "seeds",), (tmp_path / "root",))
    assert (target.port, target.transport, target.startup_s) == (21, "udp", 60)
    assert (target.protocol, target.shorten_sleeps) == ("described", False)
    assert options(tmp_path).limits() == Limits(seconds=90)


def test_flags_win(tmp_path):
    flags = {"socket": "s", "transport": Transport.TCP, "shorten_sleeps": True, "protocol": "ftp"}
    target = options(tmp_path, command=("other",), **flags).inputs.target
    assert (target.command, target.directory, target.protocol) == (("other",), Path.cwd(), "ftp")
    assert (target.port, target.socket, target.transport) == (None, "s", "tcp")
    assert target.shorten_sleeps
    remote = options(tmp_path, connect="[::1]:21").inputs.target
    assert (remote.command, remote.remote.host, remote.remote.port) == ((), "::1", 21)


def test_variables_and_ignored_titles_add_to_the_files(tmp_path):
    text = "ignore = 'a'\n[env]\nPORT = 21\nMODE = 'old'"
    target = options(tmp_path, text, env=(("MODE", "new"),), ignore=("b", "a")).inputs.target
    assert (dict(target.env), target.ignore) == ({"PORT": "21", "MODE": "new"}, ("a", "b"))


def test_an_error_does_not_show_a_variables_value(tmp_path):
    with pytest.raises(SetupError, match="NAME=VALUE") as raised:
        config(tmp_path, "env = ['PASSWORD hunter2']")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it(tmp_path, form):
    assert config(tmp_path, FORMS[form]) == config(tmp_path)


def test_a_switch_may_be_written_by_either_name(tmp_path):
    target = options(tmp_path, "sandbox = false\ntcp = true").inputs.target
    assert (target.sandbox, target.transport) == (False, "tcp")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("protocol = ftp", "line 1"),
        ("protocl = 'ftp'", "Did you mean protocol?"),
        ("[server]\nport = 1", "at the top of the file"),
        ("[protocol]\nport = 1", "Move it above"),
        ("port = 70000", "from 1 to 65535"),
        ("port = true", "a whole number"),
        ("udp = 'yes'", "true or false"),
        ("udp = true\ntcp = true", "twice"),
        ("time = 'soon'", '"90s"'),
        ("executor = 'fast'", "snapshot"),
        ("command = [['a']]", "a list of words"),
        ("rate = 5", "--rate needs --connect"),
        ("connect = '127.0.0.1:1-9'", "not one host and one port"),
        ("connect = '127.0.0.0/8:21'", "not one host and one port"),
        ("connect = '127.0.0.1:1'\ncommand = 'a b'", "cannot go with it"),
        ("protocol = 'mine.py'", "Cannot read"),
        ('seeds = ""', "cannot be"),
        ('data = [""]', "cannot be"),
        ("fail-on-state = [500]", "states in quotes"),
        ("[env]\nA = 1\nport = 1", "Move it above the line [env]"),
        ("[env]\nA = true", "text or a number"),
        *((f"jobs = {value}", "from 1 up") for value in (0, -1, 1.5, "true", '"all"', "[2]")),
        ("also-build = [1]", "a list of programs"),
        ('also-build = ""', "as you would in a shell"),
        ('also-build = "./a \'x"', "as you would in a shell"),
        ('also-method = ["afl"]', "one of: auto, aflnet"),
        ('cluster = "head"\njobs = 2', "-j has no effect"),
        ('seed-selector = "uct"', "Only the tree"),
        ('method = "legion"\nseed-selector = "favor"', "uct or random"),
        ('variant = "uu"\nseed-selector = "random"', "either --variant or"),
        ('seed-selector = "worst-suffix"', "Give --mutator aflnet"),
        ('variant = "rr"\nexploration = 1', "--exploration has no effect"),
        ('method = "aflnet"\npriorities = "literal"', "--priorities has no effect"),
        ("mutate-rest = true", "--mutate-rest has no effect"),
        ('method = "satfuzz"\nno-filter = true\nhidden-size = 2', "without --filter"),
        ('method = "spfuzz"\nstate-selector = "favor"', "SPFuzz selects"),
        ("exploration = nan", "a number from 0"),
    ],
)
def test_mistakes(tmp_path, text, words):
    def read_everything():
        each = options(tmp_path, text)
        return each.inputs, each.workers(), each.search(), each.cluster()

    with pytest.raises(SetupError) as raised:
        read_everything()
    assert words in str(raised.value)


def test_pasted_spaces_count_as_spaces_outside_strings(tmp_path):
    text = "# it's\n\xa0port\xa0=\xa021\ncommand = ['a\xa0b',\xa0\"c\\\"\xa0\"]\n"
    assert config(tmp_path, text).values == {"port": 21, "command": ("a\xa0b", 'c"\xa0')}


def test_another_method_among_the_flags_sets_the_files_search_aside(tmp_path):
    text, legion = 'method = "Legion"\nvariant = "UR"\nexploration = 1', PRESETS[Method.LEGION]
    tuned = replace(legion, seed_selector=SeedSelector.RANDOM, exploration=1)
    assert options(tmp_path, text).search() == tuned
    assert options(tmp_path, text, exploration=2).search() == replace(tuned, exploration=2)
    assert options(tmp_path, text, method=Method.AFLNET).search() == PRESETS[Method.AFLNET]
    text = 'method = "legion"\nvariant = "ur"'
    random_nodes = options(tmp_path, text, state_selector=StateSelector.TREE_RANDOM).search()
    assert random_nodes == legion.changed(variant=Variant.RR)


@pytest.mark.parametrize(
    ("text", "workers"),
    [
        ("jobs = 3", WorkerSettings(jobs=3)),
        ('jobs = " 3"', WorkerSettings(jobs=3)),
        ('jobs = "Auto"', WorkerSettings(jobs=AUTO_JOBS)),
        ('also-build = "./a"', WorkerSettings(builds=(("./a",),))),
        (
            "also-build = ['./a', './b -c \"x y\"']",
            WorkerSettings(builds=(("./a",), ("./b", "-c", "x y"))),
        ),
        ('also-method = "Legion"', WorkerSettings(methods=(Method.LEGION,))),
    ],
)
def test_workers_in_the_config(tmp_path, text, workers):
    assert options(tmp_path, text).workers() == workers


def test_a_program_may_have_a_space_in_its_path(tmp_path):
    (program := tmp_path / "with asan").touch()
    assert Options({"also_build": [str(program)]}).workers().builds == ((str(program),),)


@pytest.mark.parametrize(
    ("workers", "settings", "problem"),
    [
        (
            WorkerSettings(jobs=2),
            {"remote": Remote(host="127.0.0.1", port=9)},
            "there is one server",
        ),
        (WorkerSettings(jobs=2), {"sandbox": False}, "would share ports"),
        (WorkerSettings(methods=(Method.LEGION,)), {"sandbox": False}, "would share ports"),
        (WorkerSettings(jobs=100_000), {}, "far more than the"),
        (WorkerSettings(jobs=1, builds=(("true",),)), {}, "Give -j 2 or more"),
        (
            WorkerSettings(builds=(("no-such-build",),)),
            {},
            "--also-build no-such-build: There is no",
        ),
    ],
)
def test_what_cannot_run_side_by_side_is_refused_at_once(tmp_path, workers, settings, problem):
    target = target_for("true", tmp_path, **settings)
    with pytest.raises(SetupError, match=problem):
        fuzz(
            Inputs(target),
            tmp_path / "out",
            Limits(execs=1),
            1,
            Observer(),
            workers=workers,
        )
    assert not os.listdir(tmp_path)


def test_of_jobs_and_a_cluster_the_flag_wins_over_the_file(tmp_path):
    text = 'cluster = "head"\ntls-cert = "me.pem"\njobs = 2'
    assert options(tmp_path, text, jobs=2).cluster() is None
    for jobs in ({}, {"jobs": AUTO_JOBS}):
        cluster = options(tmp_path, text, cluster="other", **jobs).cluster()
        assert cluster.tls_cert == tmp_path / "me.pem"
    with pytest.raises(SetupError, match="-j has no effect"):
        options(tmp_path, text, cluster="other", jobs=2).cluster()
    with pytest.raises(SetupError, match="no --cluster is given"):
        Options({"tls_cert": Path("me.pem")}).cluster()
