import subprocess
import sys

import pytest

from tests.support import CHECKOUT


@pytest.mark.servers
def test_the_demo_runs_from_a_wheel_installed_elsewhere(tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True)

    run(sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", CHECKOUT)
    run(sys.executable, "-m", "venv", "with space")
    run("with space/bin/pip", "install", "-q", "--no-compile", *tmp_path.glob("backtalk-*.whl"))
    shown = run("with space/bin/backtalk", "demo", "--seed", "1").stdout
    assert "Found 3 of the 3" in shown
    assert "executor snapshot" in shown
    run("with space/bin/backtalk", "report", "backtalk-demo", "-o", "report.html")
    assert "SIGSEGV" in (tmp_path / "report.html").read_text()
