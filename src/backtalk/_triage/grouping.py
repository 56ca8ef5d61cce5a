"""Which faults are one bug, and which cases a finding keeps. See docs/reference/findings.md."""

import hashlib
import re
from collections.abc import Iterable, Set
from dataclasses import replace

from backtalk._model.events import Finding, Kind
from backtalk._model.outcome import Location
from backtalk._triage.crash_reports import LEAK, STACK_OVERFLOW, STACK_SMASHING
from backtalk._triage.frames import caller_of, past_fatal_wrappers
from backtalk._triage.titles import MUTATED_REQUEST, without_line

# Which of these a wild index or a stale pointer causes depends on where it happens to land.
_BAD_ACCESS = re.compile(r"SIGSEGV|SIGBUS|unknown-crash|.*-(buffer-\w+flow|use-after-\w+)")
# The caller is overwritten, or is part of the recursion, or has no part in the fault.
_WITHOUT_CALLER = {
    *(STACK_SMASHING, STACK_OVERFLOW, LEAK),
    *("signed-integer-overflow", "unsigned-integer-overflow"),
    *("invalid-shift", "float-cast-overflow"),
}

_HEADERS = ".h", ".hh", ".hpp", ".hxx"
_VARIABLE = re.compile(r"^variable '(\w+)'")

_MOST_VARIANTS = 6
# Without this limit, the many spellings of one request would leave no room for another stack.
_MOST_WITH_ONE_STACK = 3
_COMPARED_FRAMES = 6

Route = tuple[str, tuple[tuple[str, int], ...]]


def symptom_of(fault: Finding) -> str:
    """The title without its place."""
    return fault.title.partition(" in ")[0] if fault.stack else fault.title


def is_same_bug(one: Finding, other: Finding) -> bool:
    if not (one.stack and other.stack):
        is_one_loop = one.kind == other.kind == Kind.HANG and one.origin == other.origin != ""
        return is_one_loop or one.title == other.title or _differ_only_in_request(one, other)
    if one.stack[0].name != other.stack[0].name:
        return False
    if one.kind == other.kind == Kind.HANG:
        return True
    if one.kind == other.kind == Kind.RACE:
        # The stack of the earlier access may have been lost.
        return one.title == other.title and len({one.origin, other.origin} - {""}) < 2
    symptom = symptom_of(one)
    if one.title != other.title:
        symptoms = symptom, symptom_of(other)
        return all(map(_BAD_ACCESS.fullmatch, symptoms)) and _take_one_route(one, other)
    if one.origin and other.origin:
        # A buffer that is too small may have been allocated in several places.
        is_overrun = symptom == "heap-buffer-overflow" and _take_one_route(one, other)
        has_one_origin = _as_first_stored(one.origin) == _as_first_stored(other.origin)
        users = {user.name for each in (one, other) if (user := _user_of_accessor(each))}
        return is_overrun or (has_one_origin and len(users) < 2)
    return symptom == STACK_OVERFLOW or _take_one_route(one, other)


def _user_of_accessor(fault: Finding) -> Location | None:
    """All stale pointers to one class of object may meet in its accessor and in its destructor."""
    is_in_header = fault.stack and fault.stack[0].file.endswith(_HEADERS)
    return caller_of(fault.stack) if is_in_header and fault.origin.startswith("freed ") else None


def _as_first_stored(origin: str) -> str:
    """Campaigns of format 3 have a variable's bare name, in their fingerprints too."""
    return _VARIABLE.sub(r"\1", origin)


def _differ_only_in_request(one: Finding, other: Finding) -> bool:
    """For an exit or a state, whose titles name a request."""
    if one.kind != other.kind or one.kind not in (Kind.EXIT, Kind.STATE):
        return False
    symptom, _, request = one.title.partition(" after ")
    other_symptom, _, other_request = other.title.partition(" after ")
    # With no stack, it is likelier that many requests lead to one exit than each to its own.
    is_unnamed = one.kind == Kind.EXIT or MUTATED_REQUEST in (request, other_request)
    return symptom == other_symptom and is_unnamed


def is_same_in_any_build(fault: Finding, finding: Finding) -> bool:
    """Line numbers are ignored, as edits move them. `finding` may be from an earlier release."""
    if without_line(fault.title) == without_line(finding.title):
        others = {_lasting_context(each) for each in (fault, finding) if each.kind == Kind.RACE}
        return len(others - {""}) < 2
    if fault.kind == finding.kind == Kind.HANG:
        return not (fault.stack and finding.stack)
    if not (fault.stack and finding.stack):
        # A crash may show only its symptom, as in a static server outside gdb.
        return symptom_of(fault) == symptom_of(finding) or _differ_only_in_request(fault, finding)
    return fault.title == f"{symptom_of(finding)} in {past_fatal_wrappers(finding.stack)[0].name}"


def may_have_moved(finding: Finding, fault: Finding) -> bool:
    """Whether an edit of the source might be all that tells the two apart."""
    if not (finding.stack and fault.stack):
        return False
    return finding.stack[0].name == fault.stack[0].name or is_same_in_any_build(fault, finding)


def find_same_bug(known: Iterable[Finding], fault: Finding) -> Finding | None:
    # A finding is ignored by its title, so it must not swallow a fault with another title.
    others = (each for each in known if not each.ignored or each.title == fault.title)
    return next((each for each in others if is_same_bug(each, fault)), None)


def _take_one_route(one: Finding, other: Finding) -> bool:
    calls = {(call.name, call.line) for call in (_caller(one), _caller(other)) if call}
    return one.stack[0].line == other.stack[0].line and len(calls) < 2


def _caller(fault: Finding) -> Location | None:
    if fault.kind in (Kind.HANG, Kind.RACE) or symptom_of(fault) in _WITHOUT_CALLER:
        return None
    return caller_of(fault.stack)


def context_of(fault: Finding) -> str:
    """What tells this finding apart from another with the same title."""
    if user := _user_of_accessor(fault):
        return f"{_lasting_context(fault)}, called from {user.name}"
    caller = None if fault.origin else _caller(fault)
    return _lasting_context(fault) + (f" at line {caller.line}" if caller and caller.line else "")


def _lasting_context(fault: Finding) -> str:
    """The context without paths and line numbers, so that it survives edits to the source."""
    if fault.origin:
        return re.sub(r" \([^()]*\)$", "", fault.origin)
    return f"called from {caller.name}" if (caller := _caller(fault)) else ""


def fingerprint_of(fault: Finding, taken: Set[str]) -> str:
    """Faults that differ only in their line are numbered in the order of their discovery."""
    # A loop's origin is an address, which is another in each build.
    context = "" if fault.kind == Kind.HANG else _as_first_stored(_lasting_context(fault))
    text = f"{without_line(fault.title)}\n{context}"
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
    numbered = (f"{digest}-{n}" if n > 1 else digest for n in range(1, len(taken) + 2))
    return next(each for each in numbered if each not in taken)


def is_ignored(title: str, patterns: Iterable[str]) -> bool:
    """In a pattern, `*` stands for any text. Case and runs of spaces do not matter.

    A pattern may leave out the file and line that a title ends with. `hang after *` matches
    every hang, also one that is named by its function.
    """
    return any(
        re.fullmatch(".*".join(map(re.escape, " ".join(each.split()).split("*"))), text, re.I)
        for each in patterns
        for text in (title, without_line(title), title.replace("hang in ", "hang after "))
    )


def route_of(fault: Finding) -> Route:
    """The name of the last request, and the calls that led to the fault."""
    # A hang is caught at any line of its loop.
    frames = () if fault.kind == Kind.HANG else fault.stack[:_COMPARED_FRAMES]
    label = fault.exchanges[-1].label if fault.exchanges else ""
    return label, tuple((each.name, each.line or each.offset) for each in frames)


def adds_variety(finding: Finding, fault: Finding) -> bool:
    route, known = route_of(fault), list(map(route_of, (finding, *finding.variants)))
    return (
        len(finding.variants) < _MOST_VARIANTS
        and route not in known
        and sum(stack == route[1] for _, stack in known) < _MOST_WITH_ONE_STACK
    )


def with_variants(finding: Finding, faults: Iterable[Finding]) -> Finding:
    for fault in faults:
        if adds_variety(finding, fault):
            finding = replace(finding, variants=(*finding.variants, fault))
    return finding
