"""A stateful, coverage-guided fuzzer for network servers.

The names below are the Python API; docs/reference/api.md describes it.
Every module whose name begins with `_` is private.
"""

from importlib import import_module

# Not typing's, which is slow to import: `backtalk-cc` starts here for each file that it compiles.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from backtalk._api import Campaign, Finding, Status, Target, fuzz
    from backtalk._model.errors import SetupError
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module("backtalk._api"), name)

    def __dir__() -> list[str]:
        return __all__


__all__ = ["Campaign", "Finding", "SetupError", "Status", "Target", "fuzz"]
