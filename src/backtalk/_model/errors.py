"""Errors that the user can put right."""

import traceback
from dataclasses import dataclass


@dataclass
class SetupError(Exception):
    """Something that the user can put right. The command exits with status 2."""

    problem: str
    fix: str
    server_output: bytes = b""

    def __post_init__(self) -> None:
        super().__init__(self.problem, self.fix, self.server_output)

    def __str__(self) -> str:
        return f"{self.problem} {self.fix}"


def error_in(file: str, error: BaseException) -> str:
    """For an error from a user's Python file: the file, the line and what went wrong."""
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
    line = error.lineno if isinstance(error, SyntaxError) else lines[-1] if lines else None
    where = f"{file}, line {line}" if line else file
    if isinstance(error, SetupError):
        return f"{where}: {error.problem}"
    reason = error.msg if isinstance(error, SyntaxError) else error
    return f"{where}: {type(error).__name__}: {reason}"
