"""The tutorial's own commands, run in order, print what the page shows."""

import os
import re
import subprocess

import pytest

from tests.support import CHECKOUT, SCRIPTS

PAGE = (CHECKOUT / "docs/tutorial.md").read_text()
# Each block of commands, with the output that the page shows before the next such block.
INSTALLATION, *STEPS = re.findall(
    r"^```sh\n(.*?)^```\n(?:(?:(?!```).)*```text\n(.*?)^```)?", PAGE, re.S | re.M
)
TITLE = "stack-buffer-overflow in in_arpa_name_2_addr"
# By how a command begins: its exit status, and what both the page and the real output must have.
EXPECTED = {
    "backtalk init": (0, ["< QUERY NOERROR", r"port +5353", r"executor +snapshot", r"edges +\d"]),
    "backtalk fuzz --seed": (1, [f"1  {TITLE}", "reproduced 5 of 5, 1 request"]),
    "cat backtalk-out": (0, [TITLE, "python3 reproduce.py", r"answer_request \(.*rfc1035\.c:\d+"]),
    "backtalk replay backtalk-out 1": (1, ["> QUERY PTR", f"Reproduced: {TITLE}"]),
    "backtalk replay backtalk-out --all": (0, [f"fixed +{TITLE}", "Fixed: 1 of 1 finding"]),
    "backtalk explain": (0, [r"\.c:\d+"]),
    "backtalk corpus": (0, [r"Kept \d+ of", r"Beside them: \d+ cases? of findings"]),
    "backtalk check": (0, [r"Passed: (\d+) of the corpus's \1 other cases"]),
}
# This machine's own lists may have no source packages, and a test must not change them.
APT_GET = f"""apt-get() {{
  [ "$1" = source ] && bash -c '. "$0" && download_source "$1"' "{CHECKOUT}/testbed/apt.sh" "$2"
}}
"""


def test_ci_installs_the_packages_that_the_reader_installs():
    packages = re.search(r"apt-get (install .*\n)", INSTALLATION[0])[1]
    assert packages in (CHECKOUT / "testbed/packages/tutorial.txt").read_text()


@pytest.mark.servers
def test_the_commands_find_the_planted_bug_and_show_it_fixed(tmp_path):
    environment = os.environ | {"PATH": f"{SCRIPTS}:{os.environ['PATH']}"}
    unmet = dict(EXPECTED)
    for commands, shown in STEPS:
        result = subprocess.run(
            ["bash", "-ec", APT_GET + commands],
            cwd=tmp_path,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        print(f"$ {commands}{result.stdout}")
        start = next((each for each in unmet if commands.startswith(each)), None)
        status, patterns = unmet.pop(start, (0, []))
        assert result.returncode == status
        for pattern in patterns:
            assert re.search(pattern, result.stdout)
            assert re.search(pattern, shown), f"the page does not show {pattern}"
    assert not unmet
