"""One declaration gives a setting its flag, its key, its stored value and its API argument."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import typer

from backtalk._cli.main import app
from backtalk._model.errors import SetupError
from backtalk._model.settings.declaration import parse_duration
from backtalk._model.settings.options import SETTINGS
from backtalk._store.codec import decode_settings, encode_settings
from tests.support import CHECKOUT, sample_campaign

# Runs backtalk with one line added to the source of Target.
WITH_A_NEW_SETTING = """
import importlib.util, pathlib, sys

spec = importlib.util.find_spec("backtalk._model.settings.target")
line = '    retries: Annotated[int, _running("How often to try.", least=1, most=9)] = 3'
source = pathlib.Path(spec.origin).read_text()
source = source.replace("    @property", f"{line}\\n    @property", 1)
sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
exec(source, vars(module))

import backtalk
from backtalk._cli.main import app
from backtalk._commands import fuzz
from backtalk._store.codec import Settings, decode_settings, encode_settings
from typer.testing import CliRunner

def stored_value(inputs, *_, **__):
    stored = encode_settings(Settings(inputs.target, (), 1))
    raise LookupError(decode_settings(stored).target.retries)

fuzz.fuzz = stored_value
print(*CliRunner().invoke(app, "fuzz --help").stdout.split())
for line in ("fuzz x", "fuzz --retries 4 x", "fuzz --config five.toml x", "fuzz --retries 10 x"):
    print(CliRunner().invoke(app, line).exception)
try:
    backtalk.fuzz(target=backtalk.Target(command=["x"], retries=6), output="out")
except LookupError as value:
    print(value)
"""


@pytest.mark.live
def test_a_new_setting_takes_one_line(tmp_path):
    (tmp_path / "five.toml").write_text("retries = 5")
    command = [sys.executable, "-c", WITH_A_NEW_SETTING]
    help, *values = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert "--retries N How often to try. Default: 3." in help
    refusal = "--retries cannot be '10'. Give a whole number from 1 to 9."
    assert values == ["3", "4", "5", refusal, "6"]


def test_the_page_has_every_command_and_option():
    page = (CHECKOUT / "docs/reference/commands.md").read_text()
    commands = typer.main.get_command(app).commands
    wanted = {f"backtalk {name}" for name in commands}
    for name, command in commands.items():
        flags = (flag for each in command.params for flag in each.opts + each.secondary_opts)
        # AFLNet's own letters are on that command's page.
        wanted |= {flag for flag in flags if flag.startswith("--" if name == "aflnet" else "-")}
    assert len(wanted) > 100
    assert [each for each in wanted if not re.search(rf"[` []{each}(?![\w-])", page)] == []


def test_odd_values_are_stored_as_they_are():
    target = replace(
        sample_campaign.TARGET, command=("\udcff",), env=(("A", "b=c"),), timeout_s=float("inf")
    )
    settings = replace(sample_campaign.SETTINGS, target=target, random_seed=-(10**30))
    assert decode_settings(encode_settings(settings)) == settings


@pytest.mark.parametrize(
    ("name", "given", "value"),
    [
        ("max_rate", ".5", 0.5),
        ("port", " 021", 21),
        ("execs", 1e6, 1_000_000),
        ("seeds", ["\udcff"], (Path("\udcff"),)),
        ("socket", "\udcff", "\udcff"),
        ("executor", "Fork", "fork"),
        ("env", ["A=b=c", "B="], (("A", "b=c"), ("B", ""))),
    ],
)
def test_values_as_people_write_them(name, given, value):
    assert SETTINGS[name].convert(given, name) == value


@pytest.mark.parametrize("variable", ["A", "=b", "A B=c", "A=\0"])
def test_what_is_no_variable_is_refused(variable):
    with pytest.raises(SetupError, match="NAME=VALUE"):
        SETTINGS["env"].convert([variable], "--env")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("90s", 90), ("5m", 300), ("1h30m", 5400), ("250ms", 0.25), ("1.5 H", 5400)],
)
def test_times(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "0", "-5", "soon", "1h30", "5 weeks", "1,5m", -1, True])
def test_what_is_no_time_is_refused(text):
    with pytest.raises(SetupError, match="a time above zero"):
        SETTINGS["seconds"].convert(text, "--time")
