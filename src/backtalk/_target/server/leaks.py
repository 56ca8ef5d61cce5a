"""Asking a living server for its leaks. native/preload/faults/leaks.c is the other end."""

from contextlib import suppress
from pathlib import Path

from backtalk._model.errors import SetupError
from backtalk._target.sandbox import libc
from backtalk._target.server.environment import PRELOAD_SIGNAL
from backtalk._target.server.proc.idleness import Tasks

BEGIN_COUNTING, LOOK_FOR_LEAKS = 1, 2


def order(tasks: Tasks, what: int) -> None:
    for process, (task, *_) in tasks.processes().items():
        with suppress(OSError):
            if task.catches(PRELOAD_SIGNAL) and (call := task.blocked_call()):
                # What the result overwrites, so that the interrupted call can be made again.
                more = what, call.arguments[0] if libc.IS_ARM else call.number
                libc.queue_signal(process, task.id, PRELOAD_SIGNAL, call.stack_pointer, more)


def require_sanitizer(tasks: Tasks) -> None:
    if not any(map(_has_sanitizer, tasks.processes())):
        raise SetupError(
            "--detect-leaks needs LeakSanitizer, and the server is built without it.",
            "Build it with -fsanitize=address, or leave the option out.",
        )


def _has_sanitizer(process: int) -> bool:
    with suppress(OSError):
        maps, program = (Path(f"/proc/{process}", name).read_bytes() for name in ("maps", "exe"))
        return b"/libasan." in maps or b"/liblsan." in maps or b"__lsan_enable" in maps + program
    return False
