"""The files that a sandboxed server sees: the host's, read-only, with throw-away copies on top."""

import os
import socket
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from backtalk._model.errors import SetupError
from backtalk._model.settings.target import Target
from backtalk._target.sandbox import libc
from backtalk._target.sandbox.copies import Copies
from backtalk._target.sandbox.file_reset import LIVE, View
from backtalk._target.sandbox.namespaces import forbidden
from backtalk._target.sandbox.overlays import Overlays, shared_paths

_FRESH_MODES = {
    "/run": 0o755,
    "/var/log": 0o755,
    "/var/spool": 0o755,
    "/dev/shm": 0o1777,
    "/tmp": 0o1777,
}
_DEV = Path("/dev")
_DEVICES = tuple(_DEV / name for name in ("null", "zero", "full", "random", "urandom", "tty"))
_DEVICE_LINKS = {
    "fd": "/proc/self/fd",
    "stdin": "/proc/self/fd/0",
    "stdout": "/proc/self/fd/1",
    "stderr": "/proc/self/fd/2",
    "ptmx": "pts/ptmx",
}
_ROOM_FOR_CASES_BYTES = 256 << 20
_INERT = libc.MS_RDONLY | libc.MS_NOSUID | libc.MS_NODEV | libc.MS_NOEXEC


def build_view(target: Target, copies: Copies) -> View:
    """Rebuild this process's mounts. It must be process 1 of a new sandbox."""
    directory = target.directory.resolve()
    sizes = copies.sizes
    fresh = {Path(name).resolve(): mode for name, mode in _FRESH_MODES.items()}
    fresh = {path: mode for path, mode in fresh.items() if path.is_dir() and path not in sizes}
    writable, covered = {*sizes, *fresh}, {_DEV, *fresh}
    shared = shared_paths(target.share, own={_DEV, *writable})

    # Room for each copy, and for the copy that it is put back from.
    scratch_fd = _isolate(2 * sum(sizes.values()) + _ROOM_FOR_CASES_BYTES)
    scratch = libc.path_of(scratch_fd)
    sources: dict[Path, Path] = {}
    for number, path in enumerate(sorted(writable)):
        sources[path] = scratch / LIVE / f"{number}-{path.name[:64]}"  # as it may be `log`
        sources[path].mkdir(parents=True)
        if path in fresh:
            sources[path].chmod(fresh[path])
        else:
            copies.copy(path, sources[path])
    read_only = _system_files(scratch) | {_DEV: _device_folder(scratch)}

    (scratch / "empty").mkdir()
    overlays = Overlays(scratch / "empty", shared, directory)
    overlays.mount(host := scratch / "host")
    # What the fresh folders cover, and the server is to see all the same.
    shown: list[Path] = []
    if (tmp := Path("/tmp").resolve()) in fresh:
        shown += filter(_is_plain, tmp.iterdir())
    if covered & set(directory.parents) and not any(map(directory.is_relative_to, shown)):
        shown.append(directory)
    real_root_fd = os.open("/", os.O_PATH)
    sources = (
        {path: _below(host, path) for path in shown}
        | {path: _below(libc.path_of(real_root_fd), path) for path in (*_DEVICES, *shared)}
        | sources
        | read_only
    )
    sources.pop(Path("/"), None)

    _switch_root(host, scratch / "root")
    # Parents first, so that each mount point is made in the folder that will show it.
    for path in sorted(sources):
        _bind(sources[path], path)
    _require_shown(sizes)
    _pin_parents(shared, writable)
    with suppress(OSError):
        libc.mount("devpts", "/dev/pts", "devpts", options="ptmxmode=666")
    for path in read_only:
        libc.set_read_only(str(path), recursive=False)
    os.close(real_root_fd)
    hidden = sorted(path for path in overlays.hidden if not covered & {path, *path.parents})
    missing = tuple(copies.unreadable)
    return View(scratch_fd, host, tuple(sorted(sizes)), tuple(hidden), shared, missing)


def _require_shown(folders: Iterable[Path]) -> None:
    for folder in folders:
        if closed := [each for each in reversed(folder.parents) if not os.access(each, os.X_OK)]:
            raise SetupError(
                f"The server could not reach {folder}, as only another user may enter {closed[0]}.",
                f"Give --data {closed[0]}, and the server gets a copy of all that is in it.",
            )


def _below(root: Path, path: Path) -> Path:
    return root / path.relative_to("/")


def _isolate(scratch_bytes: int) -> int:
    """Make all mounts private and read-only, and return a new tmpfs that no path leads to."""
    try:
        libc.mount("", "/", flags=libc.MS_REC | libc.MS_PRIVATE)
        libc.set_read_only("/", recursive=True)
        flags = libc.MS_NOSUID | libc.MS_NOATIME
        libc.mount("scratch", "/proc", "tmpfs", flags, f"size={scratch_bytes}")
        scratch_fd = os.open("/proc", os.O_RDONLY | os.O_DIRECTORY)
        libc.mount("proc", "/proc", "proc", _INERT)
    except OSError as error:
        raise forbidden(error) from None
    with suppress(OSError):  # so that /sys/class/net shows this network, where that is allowed
        libc.mount("sysfs", "/sys", "sysfs", _INERT)
    return scratch_fd


def _switch_root(source: Path, root: Path) -> None:
    """On top of the old root, so that `..` leads back here even from outside a `chroot`."""
    root.mkdir()
    libc.bind(source, root)
    os.chdir(root)
    libc.mount(".", "/", flags=libc.MS_MOVE)
    os.chroot(".")
    os.chdir("/")


def _is_plain(path: Path) -> bool:
    """Not a socket or a pipe, whose name the server may want for one of its own."""
    return os.path.islink(path) or os.path.isdir(path) or os.path.isfile(path)


def _bind(source: Path, path: Path) -> None:
    # Entries of the host's /tmp come and go, and some belong to other users.
    with suppress(FileNotFoundError, PermissionError):
        mode = source.lstat().st_mode
        if not os.path.lexists(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            if stat.S_ISLNK(mode):
                path.symlink_to(source.readlink())
            else:
                (Path.mkdir if stat.S_ISDIR(mode) else Path.touch)(path)
        if not stat.S_ISLNK(mode):
            libc.bind(source, path)


def _pin_parents(shared: set[Path], writable: set[Path]) -> None:
    """Make mounts of them. If a case renamed a folder with a mount in it, it would stay so."""
    for folder in sorted({parent for path in shared for parent in path.parents} - writable):
        if writable & set(folder.parents):
            libc.bind(folder, folder)


def _device_folder(scratch: Path) -> Path:
    """A /dev without disks, which a read-only mount would not protect."""
    folder = scratch / "dev"
    for name in ("pts", "shm"):
        (folder / name).mkdir(parents=True)
    for name, destination in _DEVICE_LINKS.items():
        (folder / name).symlink_to(destination)
    return folder


def _system_files(scratch: Path) -> dict[Path, Path]:
    """The host's accounts and names, plus those that the server will look up for itself."""
    uid, gid, host = os.getuid(), os.getgid(), socket.gethostname()
    contents = {
        "passwd": _with_id("/etc/passwd", uid, f"backtalk:x:{uid}:{gid}::/tmp:/bin/sh\n"),
        "group": _with_id("/etc/group", gid, f"backtalk:x:{gid}:\n"),
        "hosts": f"127.0.0.1 localhost {host}\n::1 ip6-localhost\n{_read('/etc/hosts')}",
    }
    files = {}
    for name, text in contents.items():
        if (path := Path("/etc", name).resolve()).is_file():
            files[path] = scratch / name
            files[path].write_text(text, errors="surrogateescape")
            files[path].chmod(0o644)
    return files


def _with_id(database: str, number: int, entry: str) -> str:
    text = _read(database)
    known = any(line.split(":")[2:3] == [str(number)] for line in text.splitlines())
    return text if known else entry + text


def _read(path: str) -> str:
    try:
        return Path(path).read_text(errors="surrogateescape")
    except OSError:
        return ""
