"""A stored campaign's target, with only those ways to the host that its user has given again."""

import shlex
from dataclasses import replace
from pathlib import Path

from backtalk._model.errors import SetupError
from backtalk._model.settings.permissions import Permissions, endpoint_of
from backtalk._model.settings.target import Remote, Target
from backtalk._protocols.describe.load import is_program


def permitted_target(stored: Target, given: Permissions) -> Target:
    target = _connected(stored, stored.remote, given) if stored.remote else _started(stored, given)
    # Anyone can write a campaign's Python, so it runs in the sandbox or not at all.
    if given.protocol_file and not target.protocol.endswith(".py"):
        raise SetupError(
            f"The campaign speaks {target.protocol}, and keeps to it.", "Leave -p out."
        )
    if given.protocol_file:
        name, source = given.protocol_file
        target = replace(target, protocol=name, protocol_source=source)
    elif not target.sandbox and target.protocol.endswith(".py"):
        raise _python_refused("-p", target.protocol)
    programs = [name for name, text in target.specs if is_program(name, text)]
    if programs and not (target.sandbox or given.specs):
        raise _python_refused("--spec", programs[0])
    return replace(target, specs=given.specs or target.specs)


def _started(stored: Target, given: Permissions) -> Target:
    if given.endpoint or given.restart_command or given.probe_command:
        raise SetupError(
            "This campaign starts its own server, so --connect and its commands do not go with it.",
            "Leave them out.",
        )
    if given.sandbox is None and not stored.sandbox:
        raise _not_given_again(
            "--no-sandbox",
            f"Give it again if `{shlex.join(stored.command)}` may have your real files and"
            " network, or give --sandbox.",
        )
    if given.sandbox is None and stored.share and not given.share:
        flags = " ".join(f"--share {path}" for path in stored.share)
        raise _not_given_again(flags, "Give that again, or give --sandbox to go on without.")
    sandbox, given_env = given.sandbox is not False, dict(given.env)
    # Outside the sandbox, a variable such as LD_PRELOAD would run code that the user never saw.
    missing = [name for name, _ in stored.env if name not in given_env]
    if missing and not sandbox:
        raise _not_given_again(
            " ".join(f"--env {name}=..." for name in missing),
            "Without the sandbox, give each of these variables again, with its value.",
        )
    env = tuple((dict(stored.env) | given_env).items())
    return replace(stored, sandbox=sandbox, share=given.share, env=env)


def _connected(stored: Target, remote: Remote, given: Permissions) -> Target:
    """Even on loopback: on another machine, the same port is another service."""
    if not given.endpoint:
        flags = f"--connect {endpoint_of(remote)}"
        if remote.allow_remote:
            flags += " --allow-remote"
        raise _not_given_again(flags, "Give that again, if it is still the server to test.")
    for flag, was, now in (
        ("--restart-command", remote.restart_command, given.restart_command),
        ("--probe-command", remote.probe_command, given.probe_command),
    ):
        if was and now is None:
            raise _not_given_again(flag, f"Give it again, or give {flag} '' to go on without.")
    remote = Remote(
        host=given.endpoint[0],
        port=given.endpoint[1],
        allow_remote=given.allow_remote,
        max_rate=remote.max_rate,
        restart_command=given.restart_command or "",
        probe_command=given.probe_command or "",
    )
    # The commands run where they were typed, or the folder would choose what `./restart` is.
    return replace(stored, remote=remote, directory=Path.cwd(), sandbox=False, share=(), env=())


def _not_given_again(flags: str, fix: str) -> SetupError:
    return SetupError(f"The campaign ran with {flags}, and that is never taken from a folder.", fix)


def _python_refused(flag: str, name: str) -> SetupError:
    return SetupError(
        f"The campaign holds the Python file {name}, which runs only inside the sandbox.",
        f"Give your own copy of it: {flag} {name}.",
    )
