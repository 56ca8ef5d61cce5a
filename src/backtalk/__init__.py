"""A stateful, coverage-guided fuzzer for network servers.

The names below are the Python API; docs/reference/api.md describes it.
Every module whose name begins with `_` is private.
"""

from importlib import import_module

__all__ = ["Campaign", "Finding", "SetupError", "Status", "Target", "fuzz"]


# The API is imported on first use, as `backtalk-cc` starts here for each file that it compiles.
def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("backtalk._api"), name)


def __dir__() -> list[str]:
    return __all__
