"""A protocol that a user's Python file, or a package's module, defines by its functions."""

import ast
import re
import struct
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any

from backtalk._model.errors import SetupError, error_in
from backtalk._protocols.custom.protocol import Rules

# Each function's result, and what is taken for it when the function trips over mutated bytes.
_FUNCTIONS: dict[str, tuple[tuple[type, ...], Callable[[Any], object]]] = {
    "request_length": ((int, type(None)), lambda data: None),
    "reply_length": ((int, type(None)), lambda data: None),
    "repair": ((bytes, bytearray), lambda request: request),
    "label": ((str, int), lambda request: "(malformed)"),
    "state": ((str, int), lambda reply: "(malformed)"),
    "accepts": ((bool,), lambda state: False),
}
_MALFORMED_INPUT = (LookupError, ValueError, OverflowError, struct.error)


def run_source(name: str, source: str) -> dict[str, Any]:
    namespace: dict[str, Any] = {"__name__": __name__, "__file__": name}
    try:
        exec(compile(source, name, "exec"), namespace)
    except (Exception, SystemExit) as error:
        raise SetupError(f"{error_in(name, error)}.", f"Correct {name}.") from None
    return namespace


def credentials_in(name: str, source: str) -> re.Pattern[bytes] | None:
    """The file's CREDENTIALS pattern. It is parsed and not run, because reports run no code."""
    try:
        for statement in ast.parse(source).body:
            match statement:
                case ast.Assign([ast.Name("CREDENTIALS")], value):
                    return re.compile(b"" + ast.literal_eval(value), re.S)
    except SyntaxError:
        pass  # running it tells where
    except (ValueError, TypeError, re.error) as error:
        raise SetupError(
            f"CREDENTIALS in {name} is not a regular expression in bytes: {error}.",
            r'Write it out in full, as in CREDENTIALS = rb"KEY (\S+)".',
        ) from None
    return None


def rules_of(name: str, namespace: Mapping[str, Any]) -> Rules:
    functions: dict[str, Any] = {
        key: _guarded(name, key, namespace[key]) for key in _FUNCTIONS if key in namespace
    }
    for key, value in namespace.items():
        nearest = get_close_matches(key, _FUNCTIONS.keys() - functions, 1, cutoff=0.88)
        if nearest and callable(value) and key not in _FUNCTIONS and key[0].islower():
            raise SetupError(
                f"{name} defines {key}, which backtalk would not call.",
                f"Did you mean {nearest[0]}? Begin a helper's name with an underscore.",
            )
    if not functions:
        raise SetupError(f"{name} defines no protocol.", f"Define any of: {', '.join(_FUNCTIONS)}.")
    seeds, tokens = namespace.get("SEEDS", ()), namespace.get("TOKENS", ())
    if not (isinstance(seeds, list | tuple) and all(map(_is_list_of_bytes, (*seeds, tokens)))):
        raise SetupError(
            f"SEEDS or TOKENS in {name} has the wrong form.",
            'Write SEEDS = [[b"request", b"next request"]] and TOKENS = [b"word"].',
        )
    reconnects = bool(namespace.get("RECONNECT"))
    return Rules(**functions, seeds=seeds, tokens=tokens, reconnects=reconnects)


def _is_list_of_bytes(value: object) -> bool:
    return isinstance(value, list | tuple) and all(type(each) is bytes for each in value)


def _guarded(name: str, key: str, function: Callable[[Any], Any]) -> Callable[[Any], object]:
    kinds, fallback = _FUNCTIONS[key]

    def call(argument: bytes | str) -> object:
        try:
            result = function(argument)
        except _MALFORMED_INPUT:
            return fallback(argument)
        except Exception as error:
            problem = f"{error_in(name, error)}, in {key}({argument[:40]!r})."
            raise SetupError(problem, f"Correct {name}, and start a new campaign.") from None
        if not isinstance(result, kinds):
            raise SetupError(
                f"{key}({argument[:40]!r}) in {name} returned {result!r:.60}.",
                f"Have it return {kinds[0].__name__}.",
            )
        return None if kinds[0] is int and (result or 0) <= 0 else kinds[0](result)  # type: ignore[operator]

    return call
