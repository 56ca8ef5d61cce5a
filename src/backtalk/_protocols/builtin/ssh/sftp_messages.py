"""The requests of SFTP version 3 and of OpenSSH's extensions, each in a CHANNEL_DATA."""

from backtalk._protocols.builtin.ssh import names
from backtalk._protocols.builtin.ssh.fields import (
    CHANNEL,
    Part,
    keyword,
    live,
    message,
    nested,
    number,
    text,
)
from backtalk._protocols.describe.builders import command
from backtalk._protocols.describe.request import Request

_NUMBERS = {name: number for number, name in names.SFTP_PACKETS.items()}
_FOLDER, _FILE, _OTHER, _LINK = (f"backtalk-test{end}" for end in ("", "/file", "/other", "/link"))
_HANDLE = live("handle", names.HANDLE, bytes(4))
_READ, _WRITE, _APPEND, _CREATE, _TRUNCATE, _EXCLUSIVE = (1 << bit for bit in range(6))
_SIZE, _IDS, _MODE, _TIMES, _EXTENDED = 1, 2, 4, 8, 1 << 31


def _packet(name: str, kind: str, *parts: Part) -> Request:
    packet = nested("sftp", command(bytes([_NUMBERS[kind]]), name="type"), parts)
    return message(f"FXP_{name}", "CHANNEL_DATA", CHANNEL, nested("data", packet))


def _request(kind: str, *parts: Part, name: str = "") -> Request:
    return _packet(name or kind, kind, number("id", 1), parts)


def _extension(extension: str, *parts: Part) -> Request:
    name = extension.partition("@")[0].upper().replace("-", "_")
    return _request("EXTENDED", keyword("extension", extension), parts, name=name)


def _path(value: str, name: str = "path") -> Part:
    return text(name, value, _FOLDER, _FILE, _OTHER, _LINK, ".", "..", "/", "", "~", "missing/a")


def _offset(name: str) -> Part:
    return number(name, 0, 4, 1 << 32, 1 << 63, bits=64)


def _attributes(flags: int, mode: int = 0o600) -> Part:
    optional: dict[int, Part] = {
        _SIZE: number("size", 8, bits=64),
        _IDS: (number("uid", 0xFFFFFFFF, 0, 1000), number("gid", 0xFFFFFFFF, 0, 1000)),
        _MODE: number("mode", mode, 0, 0o4755, 0o177777),
        _TIMES: (number("accessed", 1577934245), number("modified", 1577934245)),
        _EXTENDED: (number("count", 1), text("attribute", "a@localhost"), text("value", "1")),
    }
    return number("attributes", flags), *(part for bit, part in optional.items() if flags & bit)


def _open(name: str, flags: int) -> Request:
    choices = _READ, _WRITE | _APPEND, _WRITE | _CREATE | _EXCLUSIVE
    parts = _path(_FILE), number("flags", flags, *choices), _attributes(_MODE)
    return _request("OPEN", parts, name=name)


_INIT = _packet("INIT", "INIT", number("version", 3, 0, 2, 4, 6))
_MKDIR = _request("MKDIR", _path(_FOLDER), _attributes(_MODE, 0o700))
_RMDIR = _request("RMDIR", _path(_FOLDER))
_CREATE_FILE = _open("CREATE", _READ | _WRITE | _CREATE | _TRUNCATE)
_WRITE_FILE = _request("WRITE", _HANDLE, _offset("offset"), text("content", "Some text\n"))
_CLOSE = _request("CLOSE", _HANDLE)
_REMOVE = _request("REMOVE", _path(_FILE))
_REMOVE_LINK = _request("REMOVE", _path(_LINK), name="REMOVE_LINK")
_READDIR = _request("READDIR", _HANDLE)
_ALL = _SIZE | _IDS | _MODE | _TIMES

# Each removes what it has made, for a server whose files are not reset.
SESSIONS = tuple(
    (_INIT, _MKDIR, _CREATE_FILE, *requests, _RMDIR)
    for requests in (
        (
            _WRITE_FILE,
            _request("FSETSTAT", _HANDLE, _attributes(_ALL)),
            _request("FSTAT", _HANDLE),
            _CLOSE,
            _open("OPEN", _READ),
            _request("READ", _HANDLE, _offset("offset"), number("size", 1024)),
            _CLOSE,
            _request("SETSTAT", _path(_FILE), _attributes(_ALL | _EXTENDED)),
            _request("STAT", _path(_FILE)),
            _REMOVE,
        ),
        (
            _CLOSE,
            _request("REALPATH", _path(".")),
            # OpenSSH takes the target first, and the draft takes the link first.
            _request("SYMLINK", _path("file", "target"), _path(_LINK)),
            _request("READLINK", _path(_LINK)),
            _request("LSTAT", _path(_LINK)),
            _request("OPENDIR", _path(_FOLDER)),
            *(_READDIR, _READDIR, _CLOSE, _REMOVE_LINK),
            _request("RENAME", _path(_FILE), _path(_OTHER, "new path")),
            _extension("posix-rename@openssh.com", _path(_OTHER), _path(_FILE, "new path")),
            _REMOVE,
        ),
        (
            _extension("fsync@openssh.com", _HANDLE),
            _extension("limits@openssh.com"),
            _extension("hardlink@openssh.com", _path(_FILE), _path(_LINK, "new path")),
            _extension("lsetstat@openssh.com", _path(_LINK), _attributes(_TIMES)),
            _extension("expand-path@openssh.com", _path("~/" + _FOLDER)),
            *(_CLOSE, _REMOVE_LINK, _REMOVE),
        ),
    )
)
_IDS_TO_NAME = nested("uids", number("uid", 0)), nested("gids", number("gid", 0))
_COPIED = _offset("offset"), number("size", 4, 0, bits=64)
DETOURS = tuple(
    (_CREATE_FILE, request)
    for request in (
        _extension("statvfs@openssh.com", _path(".")),
        _extension("fstatvfs@openssh.com", _HANDLE),
        _extension("home-directory", live("user", names.USER, "tester")),
        _extension("users-groups-by-id@openssh.com", _IDS_TO_NAME),
        _extension("copy-data", text("source", bytes(4)), _COPIED, _HANDLE, _offset("to offset")),
    )
)
