"""Which faults are one bug. docs/findings.md gives the rules and their limits."""

import hashlib
import re
from collections.abc import Iterable, Set

from backtalk._model.records import Finding
from backtalk._triage.frames import caller_of
from backtalk._triage.reports import LEAK, STACK_OVERFLOW, STACK_SMASHING

# Which of these a wild index or a stale pointer causes depends on where it happens to land.
_BAD_ACCESS = re.compile(r"SIGSEGV|SIGBUS|unknown-crash|.*-(buffer-\w+flow|use-after-\w+)")
# The caller is overwritten, or is part of the recursion, or has no part in the fault.
_WITHOUT_CALLER = {
    *(STACK_SMASHING, STACK_OVERFLOW, LEAK),
    *("signed-integer-overflow", "invalid-shift", "float-cast-overflow"),
}


def symptom_of(fault: Finding) -> str:
    """The title without its place."""
    return fault.title.partition(" in ")[0] if fault.stack else fault.title


def is_same_bug(one: Finding, other: Finding) -> bool:
    if not (one.stack and other.stack):
        return one.title == other.title
    if one.stack[0].name != other.stack[0].name:
        return False
    symptom = symptom_of(one)
    if one.title != other.title:
        symptoms = symptom, symptom_of(other)
        return all(map(_BAD_ACCESS.fullmatch, symptoms)) and _take_one_route(one, other)
    if one.origin and other.origin:
        # A buffer that is too small may have been allocated in several places.
        is_overrun = symptom == "heap-buffer-overflow" and _take_one_route(one, other)
        return is_overrun or one.origin == other.origin
    return symptom == STACK_OVERFLOW or _take_one_route(one, other)


def find_same_bug(known: Iterable[Finding], fault: Finding) -> Finding | None:
    # What is ignored is so by its title, and must not hide a fault of another.
    others = (each for each in known if not each.ignored or each.title == fault.title)
    return next((each for each in others if is_same_bug(each, fault)), None)


def _take_one_route(one: Finding, other: Finding) -> bool:
    callers = _caller(one), _caller(other)
    return one.stack[0].line == other.stack[0].line and (len({*callers} - {""}) < 2)


def _caller(fault: Finding) -> str:
    return "" if symptom_of(fault) in _WITHOUT_CALLER else caller_of(fault.stack)


def context_of(fault: Finding) -> str:
    """What tells it from another finding of the same title. It holds no path and no line."""
    caller = _caller(fault)
    return re.sub(r" \([^()]*\)$", "", fault.origin) or f"called from {caller}" * bool(caller)


def fingerprint_of(fault: Finding, taken: Set[str]) -> str:
    """Faults that differ only in their line are numbered in the order of their discovery."""
    text = f"{fault.title}\n{context_of(fault)}".encode(errors="backslashreplace")
    digest = hashlib.sha256(text).hexdigest()[:16]
    numbered = (digest + f"-{n}" * (n > 1) for n in range(1, len(taken) + 2))
    return next(each for each in numbered if each not in taken)


def is_ignored(title: str, patterns: Iterable[str]) -> bool:
    """In a pattern, `*` stands for any text. Case and runs of spaces do not matter."""
    return any(
        re.fullmatch(".*".join(map(re.escape, " ".join(each.split()).split("*"))), title, re.I)
        for each in patterns
    )
