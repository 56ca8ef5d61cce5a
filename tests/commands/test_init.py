import re

import pytest

from backtalk._commands.config import Config
from backtalk._model.settings.target import Transport
from tests.support import write_seeds
from tests.support.in_process import backtalk

pytestmark = pytest.mark.live

ODD = 'greeting=220 it\'s "ready" # é\\'


def test_the_file_holds_what_was_given_and_learned_and_is_never_overwritten(ailing, tmp_path):
    options = [*write_seeds(tmp_path, ["USER a", "PASS secret"]), "--keep-sleeps"]
    options += ["--timeout", "250ms", "--env", "A=b=c", "--ignore", "x\ty", "--max-tasks", 9]
    result = backtalk("init", *options, "--", ailing, ODD, cwd=tmp_path)
    file = tmp_path / "backtalk.toml"
    assert Config.find(file).values == {
        "command": (str(ailing), ODD),
        "protocol": "lines",
        "transport": Transport.TCP,
        "seeds": (tmp_path / "seeds",),
        "shorten_sleeps": False,
        "timeout_s": 0.25,
        "env": (("A", "b=c"),),
        "ignore": ("x\ty",),
        "max_tasks": 9,
    }
    assert file.stat().st_mode & 0o77 == 0
    assert "Commit no real password" in result.stdout

    text = re.sub(r"(?m)^# ([a-z-]+ = )", r"\1", file.read_text())
    file.write_text(text)
    suggested = Config.find(file).values
    assert (suggested["port"], suggested["seconds"]) == (4242, 600)
    assert "exists already" in backtalk("init", "--", ailing, cwd=tmp_path, expect=2).stderr
    assert file.read_text() == text


def test_the_protocol_is_recognised_and_a_server_that_does_not_start_gets_no_file(ailing, tmp_path):
    backtalk("init", "-p", "ftp", "--", "false", cwd=tmp_path, expect=2)
    assert not list(tmp_path.iterdir())
    backtalk("init", "--", ailing, "greeting=220 mail ESMTP", cwd=tmp_path)
    assert Config.find(tmp_path).values["protocol"] == "smtp"
