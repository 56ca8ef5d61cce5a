"""What a branch tests: the instruction to probe, and where its operand comes from."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from backtalk._report.coverage.explain.binary import Binary
from backtalk._report.coverage.explain.flow import INSTRUMENTATION, Instruction
from backtalk._report.coverage.explain.survey import Condition, Origin, Value
from backtalk._target.coverage.probes import Operand, Probe, Reading
from backtalk._target.server.shared_memory import OPERAND_BYTES

_SIZES = {"byte": 1, "word": 2, "dword": 4, "qword": 8}
_REGISTERS = {
    name: (names[0], size)
    for names in (
        *((f"r{x}x", f"e{x}x", f"{x}x", f"{x}l") for x in "abcd"),
        *((f"r{x}", f"e{x}", x, f"{x}l") for x in ("si", "di", "bp", "sp")),
        *((f"r{n}", f"r{n}d", f"r{n}w", f"r{n}b") for n in range(8, 16)),
    )
    for name, size in zip(names, (8, 4, 2, 1), strict=True)
}
_ARGUMENTS = "rdi", "rsi", "rdx", "rcx"
_SAVED = {"rbx", "rbp", "r12", "r13", "r14", "r15"}
_MEMORY = re.compile(
    r"(byte|word|dword|qword) ptr \[(r\w+(?![\w*]))?(?: \+ )?(?:(r\w+)(?:\*(\d))?)?"
    r" ?([+-])? ?(\d\w*)?\]"
)
_KEEPS_FLAGS = re.compile(r"mov|lea|j|nop|push|pop|set|cmov|c[dlw][qtd]|xchg|bswap|p?xorp|pxor")
_COPIES = {"mov", "movzx", "movsx", "movsxd", "movabs"}
_RELATIONS = {
    jump: relation
    for relation, jumps in (
        *(("==", "je"), ("!=", "jne"), ("<", "jl jb js"), ("<=", "jle jbe")),
        *((">", "jg ja"), (">=", "jge jae jns")),
    )
    for jump in jumps.split()
}
_OPPOSITES = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_MIRRORED = {"<": ">", ">": "<", "<=": ">=", ">=": "<="}
_COMPARES = re.compile(
    r"(?:_+interceptor_)?(?:str(n)?(?:case)?cmp|(memcmp|bcmp)|(str(?:case)?str))"
)
_SHOWN_PAIRS, _MOST_PAIRS = 4, 1000
_LEAST_TOKEN, _LEAST_NAME = 2, 3


class _Source(NamedTuple):
    origin: Origin = Origin.UNKNOWN
    name: str = ""
    call: int | None = None
    """The index of the call that gave it."""
    address: int | None = None
    """Its value, if that is a constant."""


def _operand(text: str, size: int = 8) -> Operand | None:
    if text in _REGISTERS:
        return Operand(Reading.VALUE, _REGISTERS[text][1], _REGISTERS[text][0])
    if text.lstrip("-")[:1].isdigit():
        number = (int(text, 0) + (1 << 63)) % (1 << 64) - (1 << 63)
        return Operand(Reading.VALUE, size, displacement=number)
    if found := _MEMORY.fullmatch(text):
        width, base, index, scale, sign, offset = found.groups("")
        displacement = int(sign + (offset or "0"), 0)
        return Operand(Reading.MEMORY, _SIZES[width], base, index, int(scale or 1), displacement)
    return None


class _Path:
    """Instructions that run one after the other, read backwards."""

    def __init__(self, binary: Binary, instructions: Sequence[Instruction]) -> None:
        self._binary, self._instructions = binary, instructions

    def source(self, text: str, index: int) -> _Source:
        """Of this operand of the instruction at `index`."""
        operand, instruction = _operand(text), self._instructions[index]
        if operand is None:
            return _Source()
        if operand.reading is Reading.VALUE:
            if operand.base:
                return self._of_register(operand.base, index)
            return _Source(address=operand.displacement)
        if operand.base in ("rbp", "rsp") and not operand.scaled:
            for earlier in reversed(range(index)):
                _, _, name, operands = self._instructions[earlier]
                if name == "mov" and operands.startswith(f"{text}, "):
                    return self.source(operands.partition(", ")[2], earlier)
        if operand.scaled:
            return _Source()
        if operand.base in ("rip", ""):
            return self._of_memory(instruction.relative or operand.displacement)
        pointer = self._of_register(operand.base, index)
        if pointer.address is not None:
            return self._of_memory(pointer.address + operand.displacement)
        if pointer.origin is Origin.VARIABLE:
            name = pointer.name.removesuffix("->...")
            return _Source(Origin.VARIABLE, name and f"{name}->...")
        return _Source()

    def _of_memory(self, address: int) -> _Source:
        if name := self._binary.slots.get(address):
            return _Source(Origin.VARIABLE, name)
        if self._binary.is_writable(address):
            return _Source(Origin.VARIABLE, self._binary.variable_at(address))
        return _Source()

    def _of_register(self, register: str, index: int) -> _Source:
        for earlier in reversed(range(index)):
            each = self._instructions[earlier]
            if each.name == "call" and register not in _SAVED:
                name = self._binary.name_at(each.target or 0)
                if INSTRUMENTATION.match(name):
                    continue  # the compiler knows which registers it leaves alone
                is_import = bool(self._binary.import_at(each.target or 0))
                origin = Origin.IMPORT if is_import else Origin.CALL
                return _Source(origin, name, earlier) if register == "rax" else _Source()
            written, _, read = each.operands.partition(", ")
            if each.name in ("cmp", "test", "push", "call", "jmp"):
                continue
            if _REGISTERS.get(written, ("",))[0] == register:
                if each.name in _COPIES:
                    return self.source(read, earlier)
                return _Source(address=each.relative if each.name == "lea" else None)
        return _Source()

    def string_argument(self, call: int) -> str:
        addresses = (self._of_register(each, call).address for each in _ARGUMENTS)
        strings = (self._binary.string_at(each or 0) for each in addresses)
        return next((each for each in strings if len(each) >= _LEAST_NAME), "")


@dataclass
class Test:
    """A condition whose values are being watched."""

    binary: Binary
    condition: Condition
    probe: Probe
    _pairs: Counter[tuple[bytes, bytes]] = field(default_factory=Counter)
    _sent: dict[bytes, str] = field(default_factory=dict)
    """The values that a request held, and in which form."""
    _cases: int = 0

    def add(self, pairs: Sequence[tuple[bytes, bytes]], sent: bytes) -> None:
        """What one case compared. `sent` is all that it sent, in lower case."""
        self._cases += bool(pairs)
        for pair in set(pairs):
            if pair in self._pairs or len(self._pairs) < _MOST_PAIRS:
                self._pairs[pair] += 1
                for value in set(pair) - self._sent.keys():
                    for form, data in self._forms(value).items():
                        if data.lower() in sent:
                            self._sent.setdefault(value, form)

    def _forms(self, value: bytes) -> dict[str, bytes]:
        if self.condition.is_text:
            return {"text": value}
        if (number := int.from_bytes(value, "little")) < 256:  # it would be there by chance
            return {}
        return {"little": value, "big": value[::-1], "decimal": b"%d" % number}

    def result(self) -> Condition:
        condition, pairs = self.condition, [pair for pair, _ in self._pairs.most_common()]
        if not pairs:
            return condition
        lefts, rights = ({pair[side] for pair in pairs} for side in (0, 1))
        is_swapped = len(lefts) == 1 < len(rights)
        if condition.is_text and len(pairs) == 1:
            is_swapped = self._is_constant(pairs[0][0]) and not self._is_constant(pairs[0][1])
        if is_swapped and condition.relation in _OPPOSITES:
            pairs, lefts, rights = [(right, left) for left, right in pairs], rights, lefts
            relation = _MIRRORED.get(condition.relation, condition.relation)
            condition = replace(
                condition, relation=relation, origin=Origin.UNKNOWN, name="", argument=""
            )
        return replace(
            condition,
            pairs=tuple((self._value(a), self._value(b)) for a, b in pairs[:_SHOWN_PAIRS]),
            distinct=len(pairs),
            is_right_fixed=len(rights) == 1,
            cases=self._cases,
            token=self._token(lefts, *rights) if len(rights) == 1 else b"",
        )

    def _is_constant(self, text: bytes) -> bool:
        return text in self.binary.image

    def _value(self, data: bytes) -> Value:
        is_known = not self.condition.is_text or data in self._sent or self._is_constant(data)
        return Value(data, not is_known)

    def _token(self, lefts: set[bytes], right: bytes) -> bytes:
        forms = Counter(self._sent[each] for each in lefts if each and each in self._sent)
        if self.condition.relation not in ("==", "contains") or 2 * forms.total() <= len(lefts):
            return b""
        token = self._forms(right).get(forms.most_common(1)[0][0], b"")
        return token if len(token) >= _LEAST_TOKEN and not self._value(right).is_private else b""


def test_of(binary: Binary, instructions: Sequence[Instruction], must_jump: bool) -> Test | None:
    """`instructions` end with a conditional jump. None if its test is of an unusual kind."""
    jump = instructions[-1].name
    setters = (n for n, each in enumerate(instructions) if not _KEEPS_FLAGS.match(each.name))
    setter = instructions[index := max(setters, default=-1)]
    if jump not in _RELATIONS or setter.name not in ("cmp", "sub", "test", "and"):
        return None
    relation = _RELATIONS[jump] if must_jump else _OPPOSITES[_RELATIONS[jump]]
    first, _, second = setter.operands.partition(", ")
    if setter.name in ("test", "and"):
        if first == second:
            second = "0"
        elif relation in ("==", "!="):
            relation = "has no bit of" if relation == "==" else "has a bit of"
        else:
            return None
    if not (left := _operand(first)) or not (right := _operand(second, left.size)):
        return None
    path = _Path(binary, instructions)
    source = path.source(first, index)
    compares = _COMPARES.fullmatch(source.name)
    if compares and source.call is not None and second == "0" and relation in ("==", "!="):
        has_limit, is_memory, is_search = compares.groups()
        if is_search:
            relation = "contains" if relation == "!=" else "does not contain"
        reading, call = Reading.MEMORY if is_memory else Reading.TEXT, instructions[source.call]
        texts = Operand(reading, OPERAND_BYTES, "rdi"), Operand(reading, OPERAND_BYTES, "rsi")
        probe = Probe(call.address, call.size, texts, "rdx" if has_limit or is_memory else "")
        return Test(binary, Condition(relation=relation, is_text=True), probe)
    condition = Condition(
        relation=relation,
        is_signed=jump[1] not in "ab",
        origin=source.origin,
        name=source.name,
        argument="" if source.call is None else path.string_argument(source.call),
    )
    return Test(binary, condition, Probe(setter.address, setter.size, (left, right)))
