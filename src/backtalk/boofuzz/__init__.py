"""boofuzz's interface for defining protocols, for `--spec`. See docs/guides/boofuzz.md."""

# ruff: noqa: F403 (each module's `__all__` lists the names that scripts may use)

from backtalk.boofuzz._blocks import *
from backtalk.boofuzz._ignored import *
from backtalk.boofuzz._primitives import *
from backtalk.boofuzz._session import *
from backtalk.boofuzz._static import *
from backtalk.boofuzz._tree import *
