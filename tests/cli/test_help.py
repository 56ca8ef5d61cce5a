import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from backtalk._cli.main import app


def help_of(*command):
    return CliRunner().invoke(app, [*command, "--help"], terminal_width=80).stdout


@pytest.mark.parametrize("command", [(), ("fuzz",), ("record",), ("coverage",)])
def test_help_fits_a_terminal_and_keeps_words_whole(command):
    lists = help_of(*command).partition("Options:")[2]
    assert 60 < max(map(len, lists.splitlines())) <= 80
    assert not re.search(r"(?m)\w-$|[a-z]\.\.\.$|<bool>", lists)


def test_help_names_values_and_opposites():
    words = " ".join(help_of("fuzz").split())
    assert "-o, --output DIR A new folder" in words
    assert "--keep-clock Leave the server the real time. Opposite: --fix-clock." in words
    assert " show [OPTIONS] FILE...\n" in help_of("show")


@pytest.mark.live
def test_commands_that_start_no_server_load_no_numpy():
    modules = ", ".join(f"backtalk._cli.commands.{each}" for each in ("status", "seeds", "report"))
    code = f"import sys, backtalk._cli.main, {modules}; print('numpy' in sys.modules)"
    code += "; import backtalk._cli.commands.fuzz; print('dask' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"False", b"False"]
