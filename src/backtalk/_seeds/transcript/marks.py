"""The `@` rows of a transcript: the parts of a message that are computed when it is sent."""

import re

from backtalk._model.case import (
    Close,
    Echo,
    Form,
    Length,
    Open,
    Reference,
    Segment,
    is_well_formed,
)
from backtalk._seeds.files import unescaped

UPLOAD = "upload"
"""The row that makes a message an upload on the side channel."""
FORMS = (
    "`reference NAME DEFAULT`, `echo PATTERN DEFAULT AGE`, `open FIELD`, `close FIELD`,"
    " `length FIELD FORM WIDTH PLUS` or `upload`"
)

_EMPTY = '""'
_UNSAFE = re.compile(rb"""[^!-~]|["'#\\]""")


def word_of(data: bytes | str) -> str:
    """With nothing that would end a word or begin a comment."""
    raw = data.encode(errors="surrogateescape") if isinstance(data, str) else data
    return _UNSAFE.sub(lambda each: b"\\x%02x" % ord(each[0]), raw).decode() or _EMPTY


def bytes_in(word: str) -> bytes:
    """Raises KeyError for an unknown escape."""
    return b"" if word == _EMPTY else unescaped(word.encode())


def text_in(word: str) -> str:
    return bytes_in(word).decode(errors="surrogateescape")


def row_of(mark: Reference | Echo | Open | Close | Length) -> str:
    match mark:
        case Reference(name, default):
            return f"reference {word_of(name)} {word_of(default)}"
        case Echo(pattern, default, age):
            return f"echo {word_of(pattern)} {word_of(default)} {age}"
        case Open(field):
            return f"open {word_of(field)}"
        case Close(field):
            return f"close {word_of(field)}"
        case Length(field, form, width, plus):
            return f"length {word_of(field)} {form} {width} {plus:+}"


def mark_in(row: str) -> Segment:
    """Raises ValueError or KeyError."""
    mark: Segment
    match row.partition("#")[0].split():
        case ["reference", name, default]:
            mark = Reference(text_in(name), bytes_in(default))
        case ["echo", pattern, default, age]:
            mark = Echo(bytes_in(pattern), bytes_in(default), int(age))
        case ["open", field]:
            mark = Open(text_in(field))
        case ["close", field]:
            mark = Close(text_in(field))
        case ["length", field, form, width, plus]:
            mark = Length(text_in(field), Form(form), int(width), int(plus))
        case _:
            raise ValueError(row)
    if not is_well_formed(mark):
        raise ValueError(row)
    return mark
