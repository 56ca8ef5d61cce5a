"""The demo's server as its manual would describe it, for the fuzzers that need a description.

It has each command in each state that allows it, and says nothing of the faults.
"""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from backtalk._model.errors import SetupError
from benchmarks.spfuzz_baseline import BOOFUZZ
from testbed.servers import Subject

FAULTS = 3
# Each command's argument, and those that it may follow.
_COMMANDS = {
    "HELP": ("", [""]),
    "USER": ("demo", [""]),
    "PASS": ("demo", ["USER"]),
    "BEGIN": ("", ["PASS"]),
    "NEW": ("draft", ["PASS", "BEGIN"]),
    "OPEN": ("welcome", ["PASS", "BEGIN"]),
    "LIST": ("", ["PASS", "BEGIN"]),
    "ADD": ("milk", ["NEW", "OPEN"]),
    "RENAME": ("plan", ["NEW", "OPEN"]),
    **dict.fromkeys(("ERASE", "READ", "STATS", "DELETE", "CLOSE"), ("", ["NEW", "OPEN"])),
    **dict.fromkeys(("COMMIT", "ROLLBACK"), ("", ["BEGIN"])),
    "QUIT": ("", ["PASS"]),
}
_TIME_TO_STOP_S = 60


def specification() -> str:
    """In SPFuzz's language."""
    lines: list[str] = []
    for verb, (argument, earlier) in _COMMANDS.items():
        lines += f's_initialize("{verb}")', 's_block_start("HEAD")'
        lines += f's_string("{verb}", type="cmd")', "s_block_end()"
        if argument:
            lines += 's_delim(" ")', 's_block_start("CONTENT")'
            lines += f's_string("{argument}")', "s_block_end()"
        lines += 's_static("\\r\\n")', "end"
        for each in earlier:
            path = ", ".join(f's_get("{name}")' for name in (each, verb) if name)
            lines.append(f"session.connect({path})")
    return "\n".join(lines) + "\n"


@dataclass(frozen=True)
class Boofuzz:
    def run(self, subject: Subject, seconds: float) -> Path:
        output = Path("/dev/shm/boofuzz")
        options = json.dumps([subject.command, subject.port, seconds, str(output), _COMMANDS])
        result = subprocess.run(
            [BOOFUZZ, "-E", "-B", Path(__file__).with_name("planted_boofuzz.py"), options],
            cwd=output.parent,
            capture_output=True,
            timeout=seconds + _TIME_TO_STOP_S,
        )
        if result.returncode:
            raise SetupError("boofuzz stopped early.", "See its output.", result.stderr)
        return output
