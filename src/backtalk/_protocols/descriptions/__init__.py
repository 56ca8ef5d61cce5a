"""The descriptions that come with backtalk: a module named as its protocol, with `DESCRIPTION`."""

import pkgutil
from importlib import import_module

from backtalk._protocols.describe.description import Description

_MODULES = frozenset(module.name for module in pkgutil.iter_modules(__path__))


def builtin_description(protocol: str) -> Description | None:
    """Imported when first asked for, as a campaign needs only one."""
    if protocol not in _MODULES:
        return None
    description: Description = import_module(f"{__name__}.{protocol}").DESCRIPTION
    return description
