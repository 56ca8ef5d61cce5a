"""boofuzz's primitives, with its parameters in its order."""

# ruff: noqa: ANN401 (scripts pass values of any type)

import glob
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from backtalk._model.errors import SetupError
from backtalk._protocols.describe import builders
from backtalk._protocols.describe.builders import Text
from backtalk._protocols.describe.fields import Field, HeadClass
from backtalk.boofuzz._tree import LITTLE_ENDIAN, Element, Scope, form_of

# fmt: off
__all__ = [
    "BitField",
    "Byte",
    "Bytes",
    "DWord",
    "Delim",
    "Float",
    "FromFile",
    "Group",
    "QWord",
    "RandomData",
    "Simple",
    "Static",
    "String",
    "Word",
]
# fmt: on

_MOST_FILE_VALUES = 10_000


def bytes_of(value: Any, encoding: str = "utf-8") -> bytes:
    if isinstance(value, str):
        return value.encode(encoding, "replace")
    if not isinstance(value, bytes | bytearray | None):
        raise SetupError(f"{value!r:.60} is neither text nor bytes.", "Put it in quotes.")
    return bytes(value or b"")


class Static(Element):
    def __init__(self, name: str | None = None, default_value: Any = None, **common: Any) -> None:
        super().__init__(name, default_value, **common)
        self.fuzzable = False

    def _field(self, value: Any, scope: Scope) -> Field:
        return builders.static(bytes_of(value))


class Simple(Element):
    def __init__(
        self,
        name: str | None = None,
        default_value: Any = None,
        fuzz_values: Iterable[Text] | None = None,
        fuzzable: bool = True,
    ) -> None:
        super().__init__(name, default_value, fuzzable, fuzz_values)

    def _field(self, value: Any, scope: Scope) -> Field:
        return builders.string(bytes_of(value), head=HeadClass.MARKER)


class Delim(Element):
    def __init__(self, name: str | None = None, default_value: Any = " ", **common: Any) -> None:
        super().__init__(name, default_value, **common)

    def _field(self, value: Any, scope: Scope) -> Field:
        return builders.delim(bytes_of(value))


class String(Element):
    def __init__(
        self,
        name: str | None = None,
        default_value: Any = "",
        size: int | None = None,
        padding: Text = b"\0",
        encoding: str = "utf-8",
        max_len: int | None = None,
        **common: Any,
    ) -> None:
        super().__init__(name, default_value, **common)
        # Older scripts write -1 for no limit.
        self._size, self._max_len = (None if n is None or n < 0 else n for n in (size, max_len))
        self._padding, self._encoding = bytes_of(padding, encoding), encoding

    def _field(self, value: Any, scope: Scope) -> Field:
        data = bytes_of(value, self._encoding)
        field = builders.string(
            size=self._size, padding=self._padding, max_len=self._max_len, encoding=self._encoding
        )
        if len(data) > (self._size or self._max_len or len(data)):
            return replace(field, default=data, size=None, max_len=self._size or self._max_len)
        return replace(field, default=field.fit(data))


class Bytes(String):
    def __init__(
        self,
        name: str | None = None,
        default_value: Any = b"",
        size: int | None = None,
        padding: Text = b"\0",
        max_len: int | None = None,
        **common: Any,
    ) -> None:
        super().__init__(name, default_value, size, padding, max_len=max_len, **common)

    def _field(self, value: Any, scope: Scope) -> Field:
        """boofuzz pads only the mutants."""
        field, data = super()._field(value, scope), bytes_of(value)
        if field.default == data:
            return field
        return replace(field, default=data, size=None, max_len=field.size)


class Group(Element):
    def __init__(
        self,
        name: str | None = None,
        values: Iterable[Text] | None = None,
        default_value: Any = None,
        encoding: str = "ascii",
        **common: Any,
    ) -> None:
        super().__init__(name, default_value, **common)
        self._encoding = encoding
        self.values = [bytes_of(each, encoding) for each in values or ()]

    def _field(self, value: Any, scope: Scope) -> Field:
        default = None if value is None else bytes_of(value, self._encoding)
        return builders.group(self.values, default=default)


class RandomData(Element):
    def __init__(
        self,
        name: str | None = None,
        default_value: Any = "",
        min_length: int = 0,
        max_length: int = 1,
        max_mutations: int = 25,
        step: int | None = None,
        **common: Any,
    ) -> None:
        super().__init__(name, default_value, **common)
        self._lengths = min_length, max_length, step or 1

    def _field(self, value: Any, scope: Scope) -> Field:
        least, most, step = self._lengths
        return builders.random_data(bytes_of(value), min_length=least, max_length=most, step=step)


class FromFile(Element):
    def __init__(
        self,
        name: str | None = None,
        default_value: Any = b"",
        filename: str | None = None,
        max_len: int = 0,
        **common: Any,
    ) -> None:
        super().__init__(name, default_value, **common)
        files = [each for each in map(Path, sorted(glob.glob(filename or ""))) if each.is_file()]
        if filename and not files:
            raise SetupError(f"No file matches {filename}.", "Give its absolute path.")
        lines = [line for file in files for line in file.read_bytes().splitlines() if line]
        self._lines = [each for each in lines if not 0 < max_len < len(each)][:_MOST_FILE_VALUES]

    def _field(self, value: Any, scope: Scope) -> Field:
        return builders.string(bytes_of(value), choices=self._lines)


class Float(Element):
    def __init__(
        self,
        name: str | None = None,
        default_value: Any = 0.0,
        s_format: str = ".1f",
        f_min: float = 0.0,
        f_max: float = 100.0,
        max_mutations: int = 1000,
        seed: object = None,
        encode_as_ieee_754: bool = False,
        endian: str = "big",
        **common: Any,
    ) -> None:
        super().__init__(name, default_value, **common)
        binary = ">f" if form_of(endian) == "big" else "<f"
        self._format, self._bounds = binary if encode_as_ieee_754 else s_format, (f_min, f_max)

    def _field(self, value: Any, scope: Scope) -> Field:
        field = builders.real(float(value), format=self._format, bounds=self._bounds)
        # In boofuzz, s_format applies only to the mutants.
        return field if field.size else replace(field, default=str(value).encode())


class BitField(Element):
    def __init__(
        self,
        name: str | None = None,
        default_value: Any = 0,
        width: int = 8,
        max_num: int | None = None,
        endian: str = LITTLE_ENDIAN,
        output_format: str = "binary",
        signed: bool = False,
        full_range: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(name, default_value, **common)
        self._number = builders.number_of(width, form_of(endian, output_format), signed)
        self._bounds = (0, (max_num or 1 << width) - 1) if full_range or max_num else None

    def _field(self, value: Any, scope: Scope) -> Field:
        number = self._number
        if isinstance(value, bytes) and len(value) == number.size:
            value = number.decode(value)
        if not isinstance(value, int):
            raise SetupError(f"{value!r:.60} is not a whole number.", "Use String or Bytes for it.")
        if number.size or number.signed:
            value %= 1 << number.bits
            value -= (number.signed and value >> number.bits - 1) << number.bits
        return builders.integer(
            value, bits=number.bits, form=number.form, signed=number.signed, bounds=self._bounds
        )

    def _value_in(self, data: bytes) -> int:
        return self._number.decode(data)


class _WholeBytes(BitField):
    _WIDTH: int

    def __init__(self, name: str | None = None, default_value: Any = 0, **options: Any) -> None:
        super().__init__(name, default_value, self._WIDTH, **options)


class Byte(_WholeBytes):
    _WIDTH = 8


class Word(_WholeBytes):
    _WIDTH = 16


class DWord(_WholeBytes):
    _WIDTH = 32


class QWord(_WholeBytes):
    _WIDTH = 64
