"""The host's Unix sockets and named pipes: those to share, and those that a server waits for."""

import os
import stat
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from pathlib import Path

from backtalk._model.errors import SetupError
from backtalk._target.sandbox import libc
from backtalk._target.server.proc.idleness import Task, Tasks

# Which argument is the path, for `open`, `creat`, `openat` and `openat2`.
_PATH_ARGUMENTS = {56: 1, 437: 1} if libc.IS_ARM else {2: 0, 85: 0, 257: 1, 437: 1}
_PATH_BYTES = 4096


def is_socket_or_pipe(mode: int) -> bool:
    return stat.S_ISSOCK(mode) or stat.S_ISFIFO(mode)


def shared_paths(share: Sequence[Path], own: Set[Path]) -> set[Path]:
    """What `--share` names, and the links that lead there. The server has its `own` folders."""
    for path in share:
        try:
            mode = path.stat().st_mode
        except OSError as error:
            raise SetupError(
                f"Cannot share {path}: {error.strerror}.",
                "Start the service that makes it first, or give --share the folder that it will"
                " be made in. Your user must be able to enter that folder.",
            ) from None
        if not (is_socket_or_pipe(mode) or stat.S_ISDIR(mode)):
            raise SetupError(
                f"--share {path} is not a Unix socket, a named pipe or a folder of them.",
                "Leave it out: the server can read the host's files anyway. For a file that it"
                " writes to, give --data the folder.",
            )
        if path.resolve() in own:
            raise SetupError(
                f"--share {path} cannot be the host's: the server has its own folder there.",
                "Give --share the socket or the pipe itself, or a folder further down.",
            )
    return {each for path in share for each in (path.resolve(), *_links_on_the_way(path))}


def _links_on_the_way(path: Path) -> Iterator[Path]:
    for each in (path, *path.parents):
        if each.is_symlink():
            link = each.parent.resolve() / each.name
            yield link
            yield from _links_on_the_way(link.parent / link.readlink())


def pipes_in_use(tasks: Tasks) -> Iterator[str]:
    """The named pipes that the server is stuck opening, or has open in a read-only folder."""
    for process, threads in tasks.processes().items():
        with suppress(OSError):  # it has ended, or is hidden
            for link in Path(f"/proc/{process}/fd").iterdir():
                if link.is_fifo() and os.statvfs(link).f_flag & os.ST_RDONLY:
                    yield os.readlink(link)
            yield from filter(None, map(_path_being_opened, threads))


def _path_being_opened(task: Task) -> str | None:
    call = task.blocked_call()
    if call is None or (index := _PATH_ARGUMENTS.get(call.number)) is None:
        return None
    with open(f"/proc/{task.id}/mem", "rb", buffering=0) as memory:
        text = os.pread(memory.fileno(), _PATH_BYTES, call.arguments[index])
    path = os.fsdecode(text.partition(b"\0")[0])
    # AT_FDCWD is negative, and so has the top bit of an int.
    has_folder = index and not call.arguments[0] & 1 << 31
    base = f"fd/{call.arguments[0]}" if has_folder else "cwd"
    base = "root" if os.path.isabs(path) else base
    return os.path.normpath(Path(os.readlink(f"/proc/{task.id}/{base}"), path.lstrip("/")))
