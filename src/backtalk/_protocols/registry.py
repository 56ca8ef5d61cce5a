"""Finding the protocol that a user names: built in, described, in a file or in a package."""

import json
import pkgutil
from dataclasses import replace
from difflib import get_close_matches
from importlib import import_module
from importlib.metadata import EntryPoint, entry_points
from types import ModuleType

from backtalk._model.credentials import Login
from backtalk._model.errors import SetupError
from backtalk._model.protocol import Protocol
from backtalk._model.settings.target import Target, Transport
from backtalk._protocols import builtin
from backtalk._protocols.custom import from_python, from_toml
from backtalk._protocols.custom.protocol import Custom, Rules
from backtalk._protocols.describe.description import Description
from backtalk._protocols.describe.load import load_description

RAW = "raw"
DESCRIBED = "described"
"""The name of a protocol that backtalk.toml describes."""

_ENTRY_POINTS = "backtalk.protocols"
ALIASES = {
    "dtls12": "dtls",
    "websocket": "http",
    "grpc": "http2",
    "redis": "resp",
    "postgres": "postgresql",
}
"""AFLNet's spellings, other usual names, and the protocols that are spoken as part of another."""
_MODULES = frozenset(module.name for module in pkgutil.iter_modules(builtin.__path__))
BUILTIN_NAMES = tuple(sorted({RAW, *_MODULES}))


def _module(name: str) -> ModuleType:
    """Imported when first asked for, as a campaign needs only one."""
    return import_module(f"{builtin.__name__}.{name}")


def builtin_protocol(name: str) -> Protocol:
    # In `raw`, a recording gives the boundaries, and the shapes of replies give the states.
    # It remembers those, so each caller gets its own.
    return Custom(RAW, Rules()) if name == RAW else _module(name).PROTOCOL


def builtin_description(name: str) -> Description | None:
    build = getattr(_module(name), "description", None) if name in _MODULES else None
    return build() if build else None


def protocol_of(target: Target) -> Protocol:
    """With the user's description, or else with the built-in one if there is one."""
    protocol = load_protocol(target.protocol, target.protocol_source, target.transport)
    protocol = protocol.in_tls() if target.tls else protocol
    protocol = protocol.with_login(Login.parse(target.login)) if target.login else protocol
    protocol = protocol.with_reply_port(target.reply_port) if target.reply_port else protocol
    protocol = protocol.in_sandbox() if target.sandbox and not target.remote else protocol
    description = load_description(target.specs) or builtin_description(protocol.name)
    return protocol.with_description(description) if description else protocol


def protocol_without_code(target: Target) -> Protocol:
    """For commands that only read. A protocol in Python is not run: `raw` takes its place."""
    name, source = target.protocol, target.protocol_source
    if name in (*BUILTIN_NAMES, DESCRIBED):
        return load_protocol(name, source, target.transport)
    return Custom(name, Rules(credentials=from_python.credentials_in(name, source)))


def load_protocol(name: str, source: str = "", transport: Transport | None = None) -> Protocol:
    protocol = _named(name, source)
    if transport not in (None, *protocol.transports):
        raise SetupError(
            f"backtalk speaks {name} over {protocol.transport.upper()} only.",
            f"Leave --{transport} out, or give -p raw.",
        )
    return protocol.over(transport or protocol.transport)


def _named(name: str, source: str) -> Protocol:
    if name.endswith(".py"):
        rules = from_python.rules_of(name, from_python.run_source(name, source))
        return Custom(name, replace(rules, credentials=from_python.credentials_in(name, source)))
    name = ALIASES.get(name.lower(), name.lower())
    if name in (RAW, DESCRIBED):
        return Custom(name, from_toml.rules_of(json.loads(source or "{}")))
    if name in BUILTIN_NAMES:
        return builtin_protocol(name)
    installed = {each.name.lower(): each for each in entry_points(group=_ENTRY_POINTS)}
    if name in installed:
        return _from_package(installed[name])
    names = [*BUILTIN_NAMES, *installed]
    guess = "".join(f"Did you mean {each}? " for each in get_close_matches(name, names, 1, 0.7))
    raise SetupError(
        f"There is no protocol named {name!r}." if name else "No protocol was given.",
        f"{guess}Give -p a Python file, or one of: {', '.join(names)}.",
    )


def _from_package(entry: EntryPoint) -> Protocol:
    try:
        module = entry.load()
    except Exception as error:
        raise SetupError(
            f"The protocol {entry.name} cannot be loaded from {entry.value}: {error!r}.",
            "Repair or remove the package that registers it.",
        ) from None
    namespace = {key: getattr(module, key) for key in dir(module)}
    return Custom(entry.name.lower(), from_python.rules_of(entry.value, namespace))
