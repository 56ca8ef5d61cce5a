"""Why a server did not come up, and what to do about it."""

import os
import re
import shlex
import signal
from collections.abc import Sequence
from pathlib import Path

from backtalk._model.errors import SetupError
from backtalk._model.settings.target import Target, Transport
from backtalk._target.server.proc.sockets import Socket
from backtalk._target.server.shared_memory import Refusals

OR_ELSE = " If that does not help, check its arguments and configuration."
_NAMED_PATHS = 3
# No copy can stand in for the kernel's files, and Python does without its cache of bytecode.
_NOT_DATA = re.compile(r"^/+(?:proc|sys|dev)/|__pycache__")

_HINTS = (
    (
        re.compile(rb"Read-only file system"),
        "The sandbox keeps the host's files read-only: give --data DIR for each folder that the"
        " server writes to, and it gets a throw-away copy. If the file is directly in /tmp, left by"
        " an earlier run, delete it.",
    ),
    (
        re.compile(rb"error while loading shared libraries"),
        "Install that library, or give its folder with --env LD_LIBRARY_PATH=DIR.",
    ),
    (
        re.compile(rb"Cannot assign requested address"),
        "The sandbox has only loopback: have the server listen on 127.0.0.1 or on all addresses.",
    ),
    (
        re.compile(rb"(?i)\bset ?(?:re|res|e)?[ug]id|\bchown|(?:run|started) as root"),
        "The sandbox has one user id: give --uid with the id that the server is set to run as, or"
        " --fake-ids if it must start as root.",
    ),
)


class DidNotStart(SetupError):
    """The server ended or stalled before it listened, perhaps over something it was refused."""


def refused(target: Target, refusals: Refusals, cut_off: Sequence[str]) -> tuple[str, str] | None:
    """What the sandbox did not let the server do, and how to let it."""
    paths = [path for path in refusals.paths if not _NOT_DATA.search(path)][:_NAMED_PATHS]
    users, groups = (sorted(set(ids) - {0}) for ids in (refusals.uids, refusals.gids))
    problems, fixes = [], []
    if paths and target.sandbox:
        folders = dict.fromkeys(f"--data {_existing_folder(Path(path))}" for path in paths)
        problems.append(f"It tried to write to {', '.join(paths)}, read-only in the sandbox.")
        fixes.append(f"Give {' '.join(folders)} for a throw-away copy, or have it write to /tmp.")
    if peers := cut_off[:_NAMED_PATHS]:
        flags = " ".join(f"--share {shlex.quote(path)}" for path in peers)
        problems.append(f"It tried to reach {', '.join(peers)}, which the sandbox keeps it from.")
        fixes.append(
            f"Give {flags} if what listens there on the host may get mutated requests, or start a"
            " copy of that service with the server, from a script."
        )
    if (users or groups) and target.sandbox:
        wanted = f"{'user' if users else 'group'} id {' and '.join(map(str, users or groups))}"
        problems.append(f"It tried to switch to {wanted}, and the sandbox has only {os.getuid()}.")
        # Once one --uid has been tried, a second would only trade one refusal for another.
        ids = {*users, *groups}
        has_one = len(ids) == 1 and target.uid is None
        fixes.append(
            f"Give --uid {min(ids)}, or else --fake-ids." if has_one else "Give --fake-ids."
        )
    return (" ".join(problems), " ".join(fixes)) if problems else None


def _existing_folder(path: Path) -> Path:
    return next(folder for folder in path.parents if os.path.isdir(folder))


def _fix(output: bytes, otherwise: str) -> str:
    return next((hint for pattern, hint in _HINTS if pattern.search(output)), otherwise)


def cannot_execute(target: Target, error: OSError) -> SetupError:
    if error.filename == target.directory:
        return SetupError(
            f"Cannot enter the server's working directory {target.directory}: {error.strerror}.",
            "Put it back, or run backtalk from a folder that your user can read.",
        )
    return SetupError(
        f"Cannot run the server {target.command[0]}: {error.strerror}.",
        "After `--`, give a program on PATH or the path of an executable file (./server for one"
        " in this folder), then its arguments, each as a word of its own.",
    )


def exited(target: Target, status: int | None, output: bytes) -> SetupError:
    how = f"exited with status {status}"
    if status is not None and status < 0:
        how = f"was ended by signal {-status} ({signal.strsignal(-status)})"
    fix = "Check its arguments and configuration: it must keep running, and listen."
    if not output.strip():
        fix += " It printed nothing: have it log to standard error, as log files are thrown away."
    problem = f"The server {target.command[0]} {how} before it was ready for a client."
    return DidNotStart(problem, _fix(output, fix), output)


def not_ready(target: Target, listeners: list[Socket], output: bytes) -> SetupError:
    if not listeners:
        fix = (
            "Have it listen on its own (not through inetd). If it is slow to start, raise"
            " --startup-timeout."
        )
        problem = f"The server did not listen on any port or socket within {target.startup_s:g} s."
        return DidNotStart(problem, _fix(output, fix), output)
    transport = target.transport or Transport.TCP
    named = [each for each in listeners if _is_named(target, each)]
    if not any(each.transport is transport for each in named):
        return _elsewhere(target, transport, named or listeners, output)
    return SetupError(
        f"The server listens, but still kept the CPU busy after {target.startup_s:g} s.",
        "If it is slow to start, raise --startup-timeout. If it polls in a loop, set it to block:"
        " a reply is known to be complete only when the server is idle.",
        output,
    )


def _is_named(target: Target, listener: Socket) -> bool:
    if target.socket:
        return os.path.basename(listener.path) == os.path.basename(target.socket)
    return listener.port == target.port if target.port else bool(listener.port)


def _elsewhere(
    target: Target, transport: Transport, listeners: list[Socket], output: bytes
) -> SetupError:
    best = min(listeners, key=lambda each: (not each.port, each.transport is not transport))
    flags = [] if best.transport is transport else [f"--{best.transport}"]
    if not _is_named(target, best):
        flags.append(f"--port {best.port}" if best.port else f"--socket {best.path}")
    wanted = f"port {target.port}" if target.port else "any port"
    wanted = f"socket {target.socket}" if target.socket else wanted
    places = dict.fromkeys(
        f"{each.transport.upper()} {each.port}" if each.port else f"socket {each.path}"
        for each in listeners
    )
    return SetupError(
        f"The server does not listen for {transport.upper()} on {wanted}. It listens on"
        f" {', '.join(places)}.",
        f"Give {' '.join(flags)}.",
        output,
    )
