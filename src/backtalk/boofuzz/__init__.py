"""boofuzz's interface for defining protocols, for `--spec`. See docs/guides/boofuzz.md."""

# ruff: noqa: F403 (each module's `__all__` lists the names that scripts may use)

from backtalk.boofuzz._blocks import *
from backtalk.boofuzz._ignored import *
from backtalk.boofuzz._modules import submodules as _submodules
from backtalk.boofuzz._primitives import *
from backtalk.boofuzz._session import *
from backtalk.boofuzz._static import *
from backtalk.boofuzz._tree import *

__all__ = [name for name in dir() if not name.startswith("_") and name != "helpers"]
globals().update(_submodules(__name__, {name: globals()[name] for name in __all__}))
# As in boofuzz, a star brings only these of the submodules.
__all__ += ["blocks", "exception", "ip_constants", "legos", "pedrpc", "primitives"]  # noqa: F405
