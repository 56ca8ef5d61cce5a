"""What to tell the user of a server that gives no coverage. It depends on the server's language."""

import os
import re
from contextlib import suppress
from pathlib import Path

from backtalk._target.coverage.own_code import is_go
from backtalk._target.server.process import ServerLost, ServerProcess, Start, has_preload

_BLIND = "The server is not instrumented: no edge is seen, so only its replies guide the search."
_REBUILD = "For coverage, build it with `backtalk build -- {}`."
_NONE_YET = "backtalk has no coverage for {}."
_TRACING = "Leave out --no-tracing to get coverage without a rebuild."

# By the name of the program, less its version.
_INTERPRETERS = {
    "node": "Node",
    "nodejs": "Node",
    "deno": "Deno",
    "bun": "Bun",
    "java": "the JVM",
    "dotnet": ".NET",
    "beam.smp": "Erlang",
    "perl": "Perl",
    "ruby": "Ruby",
    "php": "PHP",
    "php-fpm": "PHP",
    "lua": "Lua",
    "luajit": "Lua",
    "tclsh": "Tcl",
    "pypy": "PyPy",
}
# They mostly just start the server, so they count only if nothing else runs.
_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "busybox"})
_RUST_SIGN = b"library/std/src/"
"""It is in the messages of panics, and so even in a stripped program."""


def advice_for(server: ServerProcess) -> str:
    """The whole warning. It starts the server, since its command may be a script that runs it."""
    advice = [_REBUILD.format("make")]
    with suppress(ServerLost, OSError):
        server.start(Start(untouched=True))
        processes = [each for each in server.tasks.processes() if _name(each) not in _SHELLS]
        advice = [_for_process(each, server.target.tracing) for each in processes]
    server.stop()
    return " ".join([_BLIND, *dict.fromkeys(advice or [_NONE_YET.format("shell scripts")])])


def _name(process: int) -> str:
    return re.sub(r"[-.\d]+$", "", Path(os.readlink(f"/proc/{process}/exe")).name)


def _for_process(process: int, is_tracing: bool) -> str:
    name = _name(process)
    if name in _INTERPRETERS:
        return _NONE_YET.format(_INTERPRETERS[name])
    if name == "python":
        return "Python 3.11 or later is traced; see --cover." if is_tracing else _TRACING
    program = Path(f"/proc/{process}/exe")
    if is_go(program.resolve()):
        return _REBUILD.format("go build")
    rebuild = _REBUILD.format("cargo build" if _RUST_SIGN in program.read_bytes() else "make")
    if not has_preload(process):
        return f"It is statically linked, or clears LD_PRELOAD, so it cannot be traced. {rebuild}"
    return rebuild if is_tracing else _TRACING
