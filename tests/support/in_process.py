"""The `backtalk` command, run in the test's own process. That saves half a second each time."""

import json
from contextlib import chdir, redirect_stderr, redirect_stdout
from io import StringIO
from subprocess import CompletedProcess
from unittest.mock import patch

import pytest

from backtalk._cli.main import main
from tests import support


def backtalk(*arguments, cwd, expect=0, wrapper=()):
    if wrapper:
        return support.backtalk(*arguments, cwd=cwd, expect=expect, wrapper=wrapper)
    command = ["backtalk", *map(str, arguments)]
    with (
        chdir(cwd),
        patch("sys.argv", command),
        redirect_stdout(StringIO()) as out,
        redirect_stderr(StringIO()) as errors,
        pytest.raises(SystemExit) as ended,
    ):
        main()
    result = CompletedProcess(command, ended.value.code, out.getvalue(), errors.getvalue())
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode in (expect if isinstance(expect, tuple) else (expect,)), result
    return result


def backtalk_json(command, folder):
    return json.loads(backtalk(command, folder, "--json", cwd=folder).stdout)
