"""What a script has defined so far, and the s_ functions, which add to its current request."""

# ruff: noqa: ANN401 (scripts pass values of any type)

import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from backtalk._model.errors import SetupError
from backtalk._protocols.describe.description import Description
from backtalk._protocols.describe.fields import unknown
from backtalk.boofuzz import _blocks as blocks
from backtalk.boofuzz import _primitives as primitives
from backtalk.boofuzz._tree import BIG_ENDIAN, Element, Scope

# fmt: off
__all__ = [
    "REQUESTS",
    "s_aligned", "s_bigword", "s_binary", "s_bit", "s_bit_field", "s_bits", "s_block",
    "s_block_end", "s_block_start", "s_byte", "s_bytes", "s_char", "s_checksum", "s_cstring",
    "s_delim", "s_double", "s_dunno", "s_dword", "s_float", "s_from_file", "s_get", "s_group",
    "s_initialize", "s_int", "s_intelword", "s_long", "s_mirror", "s_qword", "s_random", "s_raw",
    "s_repeat", "s_repeater", "s_short", "s_simple", "s_size", "s_sizer", "s_static", "s_string",
    "s_switch", "s_unknown", "s_update", "s_word",
]
# fmt: on

_IN_CLASSES = {"value": "default_value", "num_mutations": "max_mutations"}
_OF_NUMBERS = "endian output_format signed full_range fuzzable name fuzz_values"


class Script:
    def __init__(self) -> None:
        self.requests: dict[str, blocks.Request] = {}
        self.describe: Callable[[], Description] = self._without_graph
        """Builds the description. Each new Session replaces this with its own function."""
        self._open: list[blocks.Container] = []

    def __backtalk_description__(self) -> Description:
        return self.describe()

    def _without_graph(self) -> Description:
        return Description(each._described() for each in self.requests.values())

    def switch(self, name: str) -> blocks.Request:
        if name not in self.requests:
            raise unknown("request", name, self.requests)
        self._open = [self.requests[name]]
        return self.requests[name]

    @property
    def open_blocks(self) -> list[blocks.Container]:
        """The current request, and then its blocks that have not been ended."""
        if not self._open:
            raise SetupError("No request is open.", "Call s_initialize(name) first.")
        return self._open


def main_namespace() -> dict[str, Any]:
    """The globals of the script that is running. One process may run several."""
    namespaces = [frame.f_globals for frame, _ in traceback.walk_stack(None)]
    return next((each for each in namespaces if each.get("__name__") == "__main__"), namespaces[-1])


def script() -> Script:
    current: Script = main_namespace().setdefault("__backtalk_script__", Script())
    return current


class _Requests(Mapping[str, blocks.Request]):
    """Those of the script that is running."""

    def __getitem__(self, name: str) -> blocks.Request:
        return script().requests[name]

    def __iter__(self) -> Iterator[str]:
        return iter(script().requests)

    def __len__(self) -> int:
        return len(script().requests)


REQUESTS = _Requests()


def _adding(function: str, kind: Callable[..., Element], order: str) -> Callable[..., None]:
    """Make an s_ function, which takes the parameters of the class `kind` in the given order."""
    names = order.split()

    def add(*values: Any, **named: Any) -> None:
        given = dict(zip(names, values, strict=False))
        if len(values) > len(names) or named.keys() - names or named.keys() & given:
            wrong = ", ".join(sorted(named.keys() - names[len(values) :])) or "so many arguments"
            raise SetupError(f"{function} cannot take {wrong}.", f"It takes {', '.join(names)}.")
        options = {_IN_CLASSES.get(key, key): value for key, value in (given | named).items()}
        script().open_blocks[-1].push(kind(**options))

    return add


def _from_file(encoding: str = "ascii", **options: Any) -> Element:
    return primitives.FromFile(**options)


s_static = s_raw = s_dunno = s_unknown = _adding("s_static", primitives.Static, "value name")
s_delim = _adding("s_delim", primitives.Delim, "value fuzzable name")
s_simple = _adding("s_simple", primitives.Simple, "value name fuzz_values fuzzable")
s_group = _adding("s_group", primitives.Group, "name values default_value")
s_bytes = _adding("s_bytes", primitives.Bytes, "value size padding fuzzable max_len name")
s_from_file = _adding("s_from_file", _from_file, "value filename encoding fuzzable max_len name")
s_mirror = _adding("s_mirror", blocks.Mirror, "primitive_name name")
s_byte = s_char = _adding("s_byte", primitives.Byte, f"value {_OF_NUMBERS}")
s_word = s_short = _adding("s_word", primitives.Word, f"value {_OF_NUMBERS}")
s_dword = s_int = s_long = _adding("s_dword", primitives.DWord, f"value {_OF_NUMBERS}")
s_qword = s_double = _adding("s_qword", primitives.QWord, f"value {_OF_NUMBERS}")
s_bigword = s_intelword = partial(s_dword, endian=BIG_ENDIAN)  # as boofuzz renders them
s_bit_field = s_bit = s_bits = _adding(
    "s_bit_field", primitives.BitField, f"value width {_OF_NUMBERS}"
)
s_string = _adding(
    "s_string",
    partial(primitives.String, encoding="ascii"),
    "value size padding encoding fuzzable max_len name",
)
s_random = _adding(
    "s_random",
    primitives.RandomData,
    "value min_length max_length num_mutations fuzzable step name",
)
s_float = _adding(
    "s_float",
    primitives.Float,
    "value s_format f_min f_max max_mutations fuzzable seed encode_as_ieee_754 endian name",
)
s_size = s_sizer = _adding(
    "s_size",
    blocks.Size,
    "block_name offset length endian output_format inclusive signed math fuzzable name",
)
s_checksum = _adding(
    "s_checksum",
    blocks.Checksum,
    "block_name algorithm length endian fuzzable name ipv4_src_block_name ipv4_dst_block_name",
)
s_repeat = s_repeater = _adding(
    "s_repeat", blocks.Repeat, "block_name min_reps max_reps step variable fuzzable name"
)


def s_cstring(x: str | bytes) -> None:
    s_string(x)
    s_static(b"\0")


def s_binary(value: str, name: str | None = None) -> None:
    try:
        s_static(bytes.fromhex(re.sub(r"[\s,]|0x|\\x", "", value)), name)
    except ValueError:
        raise SetupError(f"{value!r:.60} is not bytes in hex.", 'Write it as "de ad".') from None


def s_initialize(name: str) -> None:
    if name in script().requests:
        raise SetupError(f"Two requests are named {name}.", "Rename one.")
    script().requests[name] = blocks.Request(name)
    script().switch(name)


def s_switch(name: str) -> None:
    script().switch(name)


def s_get(name: str | None = None) -> blocks.Container:
    return script().switch(name) if name else script().open_blocks[0]


def s_update(name: str, value: Any) -> None:
    request = script().open_blocks[0]
    Scope(request).find(name, request)._default_value = value


def s_block_start(name: str | None = None, *values: Any, **named: Any) -> blocks.Block:
    block = blocks.Block(name, None, None, None, *values, **named)
    _begin(block)
    return block


def s_block_end(name: str | None = None) -> None:
    if len(script().open_blocks) == 1:
        raise SetupError("s_block_end has no block to end.", "Remove it, or call s_block_start.")
    script().open_blocks.pop()


def s_block(name: str | None = None, *values: Any, **named: Any) -> AbstractContextManager[Element]:
    return _until_exit(s_block_start(name, *values, **named))


def s_aligned(
    modulus: int = 1, pattern: bytes = b"\0", name: str | None = None
) -> AbstractContextManager[Element]:
    _begin(block := blocks.Aligned(name, modulus, pattern=pattern))
    return _until_exit(block)


def _begin(block: blocks.Container) -> None:
    script().open_blocks[-1].push(block)
    script().open_blocks.append(block)


@contextmanager
def _until_exit(block: Element) -> Iterator[Element]:
    yield block
    s_block_end()
