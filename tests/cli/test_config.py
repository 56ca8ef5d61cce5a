"""backtalk.toml, and how flags combine with it."""

import codecs
from pathlib import Path

import pytest

from backtalk._cli.config import Config
from backtalk._cli.inputs import inputs_of
from backtalk._cli.options.campaign import CampaignOptions
from backtalk._cli.options.target import TargetOptions
from backtalk._model.errors import SetupError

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
    "cp1252": TEXT.encode("cp1252"),
    "no last line end": TEXT.rstrip().encode(),
}


def config(folder, data=TEXT):
    (folder / "backtalk.toml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return Config.find(folder / "backtalk.toml")


def test_values_and_paths_are_relative_to_the_file(tmp_path):
    inputs = inputs_of(TargetOptions(), config(tmp_path))
    target = inputs.target
    assert (target.command, target.directory) == (("./server", "-p", "21"), tmp_path)
    assert (inputs.seeds, target.data) == (tmp_path / "seeds", (tmp_path / "root",))
    assert (target.port, target.transport, target.startup_s) == (21, "udp", 60)
    assert (target.protocol, target.shorten_sleeps) == ("described", False)
    assert config(tmp_path).fill(CampaignOptions()).time == 90


def test_flags_win(tmp_path):
    flags = TargetOptions(
        command=["other"], socket="s", udp=False, keep_sleeps=False, protocol="ftp"
    )
    target = inputs_of(flags, config(tmp_path)).target
    assert (target.command, target.directory, target.protocol) == (("other",), Path.cwd(), "ftp")
    assert (target.port, target.socket, target.transport) == (None, "s", "tcp")
    assert target.shorten_sleeps
    remote = inputs_of(TargetOptions(connect="[::1]:21"), config(tmp_path)).target
    assert (remote.command, remote.remote.host, remote.remote.port) == ((), "::1", 21)


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it(tmp_path, form):
    assert config(tmp_path, FORMS[form]) == config(tmp_path)


def test_a_switch_may_be_written_by_either_name(tmp_path):
    target = inputs_of(TargetOptions(), config(tmp_path, "sandbox = false\ntcp = true")).target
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
    ],
)
def test_mistakes(tmp_path, text, words):
    with pytest.raises(SetupError) as raised:
        inputs_of(TargetOptions(), config(tmp_path, text))
    assert words in str(raised.value)
