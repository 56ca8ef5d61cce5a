"""Showing the host's files without a way to its sockets and pipes, except those that are shared.

A read-only mount still lets a program connect to a socket or write to a named pipe. The kernel
finds both by their inodes, and an overlay has inodes of its own, so through one they lead nowhere.
"""

import os
import re
import stat
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from pathlib import Path

from backtalk._model.errors import SetupError
from backtalk._target.sandbox import libc

# These cannot hold a socket or a pipe, and an overlay refuses some of them.
_PLAIN_FILE_SYSTEMS = frozenset({"vfat", "msdos", "exfat", "proc", "sysfs", "cgroup", "cgroup2"})
_KERNEL_FOLDERS = frozenset({Path("/proc"), Path("/sys")})
_PROGRAMS = Path("/usr")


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


class Overlays:
    def __init__(self, empty: Path, shared: Set[Path], directory: Path) -> None:
        """`shared` folders are shown as they are. `directory` is one that must be shown."""
        self.hidden: list[Path] = []
        """The folders that are left empty, as no overlay can show them."""
        self._empty, self._shared, self._directory = empty, shared, directory
        self._file_systems = _file_systems()
        self._above_mounts = {parent for path in self._file_systems for parent in path.parents}

    def mount(self, at: Path) -> None:
        """Make `at` a read-only mount that shows all the host's files."""
        at.mkdir()
        libc.bind(at, at)
        self._show_folder(Path("/"), at)
        libc.set_read_only(str(at), recursive=True)

    def _show_folder(self, folder: Path, at: Path) -> None:
        if folder in self._shared or folder in _KERNEL_FOLDERS:
            libc.bind(folder, at)
        elif folder in self._above_mounts:
            # A user namespace may not overlay a folder with mounts in it: that would uncover them.
            for path in self._entries(folder):
                # Entries come and go, belong to other users, or are mounts whose server is gone.
                with suppress(OSError):
                    self._show_entry(path, at / path.name)
            at.chmod(stat.S_IMODE(folder.stat().st_mode))
        elif (file_system := self._file_systems.get(folder)) in _PLAIN_FILE_SYSTEMS:
            libc.bind(folder, at)
        elif file_system != "autofs":  # which mounts nothing for another namespace
            self._overlay(folder, at)

    def _entries(self, folder: Path) -> set[Path]:
        try:
            return set(folder.iterdir())
        except PermissionError:  # it may still be passed through, as /home often is
            known = (*self._file_systems, *self._above_mounts, *self._directory.parents)
            return {path for path in (*known, self._directory) if path.parent == folder != path}

    def _show_entry(self, path: Path, at: Path) -> None:
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            at.symlink_to(path.readlink())
        elif stat.S_ISREG(mode):
            at.touch()
            libc.bind(path, at)
        elif stat.S_ISDIR(mode):
            at.mkdir()
            self._show_folder(path, at)
        elif is_socket_or_pipe(mode):
            os.mknod(at, mode)

    def _overlay(self, folder: Path, at: Path) -> None:
        fd = os.open(folder, os.O_PATH | os.O_NOFOLLOW)  # its name may hold a comma or a colon
        try:
            # An overlay that nothing writes to needs two layers.
            layers = f"lowerdir={libc.path_of(fd)}:{self._empty}"
            libc.mount("overlay", str(at), "overlay", libc.MS_RDONLY, layers)
        except OSError as error:
            if folder == _PROGRAMS or self._directory.is_relative_to(folder):
                raise _no_overlay(folder, error) from None
            self.hidden.append(folder)
        finally:
            os.close(fd)


def _no_overlay(folder: Path, error: OSError) -> SetupError:
    return SetupError(
        f"This system does not allow an overlay mount of {folder} ({error.strerror}), which keeps"
        " the server from the host's sockets and pipes.",
        f"Load the kernel's overlay module, if it is missing. Or give --share {folder} to let the"
        " server reach those in that folder, or --share / for all. Files stay read-only.",
    )


def _file_systems() -> dict[Path, str]:
    """The type of what is mounted at each mount point."""
    found = {}
    for line in Path("/proc/self/mounts").read_bytes().splitlines():
        _, point, kind, *_ = line.split(b" ")
        point = re.sub(rb"\\([0-7]{3})", lambda octal: bytes([int(octal[1], 8)]), point)
        found[Path(os.fsdecode(point))] = kind.decode()
    return found
