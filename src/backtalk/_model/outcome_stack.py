"""Places in a server's code."""

import re
from typing import NamedTuple, Self

_PRINTED = re.compile(r"(?:(.+) \()?(?:(.+):(\d+)|(.+)\+(0x[0-9a-f]+))\)?", re.S)


class Location(NamedTuple):
    """One frame of a stack. What is not known is empty, or 0."""

    module: str = ""
    """The name of the program or library, without its folder."""
    offset: int = 0
    function: str = ""
    file: str = ""
    """As the compiler recorded it, so mostly an absolute path on the machine that built it."""
    line: int = 0

    @property
    def name(self) -> str:
        if self.function or not self.file:
            return self.function or self._address
        return f"{self.file.rpartition('/')[2]}:{self.line}"

    @property
    def _address(self) -> str:
        return f"{self.module}+{self.offset:#x}"

    def __str__(self) -> str:
        where = f"{self.file}:{self.line}" if self.file else self._address
        return f"{self.function} ({where})" if self.function else where

    @classmethod
    def parse(cls, printed: str) -> Self:
        if not (match := _PRINTED.fullmatch(printed)):
            return cls(function=printed)
        function, file, line, module, offset = match.groups("")
        return cls(module, int(offset or "0", 16), function, file, int(line or 0))
