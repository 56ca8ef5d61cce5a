"""Finding the earlier cases that a fault took, on a server that lives on from case to case."""

from collections.abc import Callable, Sequence

from backtalk._model.case import Case, Reconnect, Step

# Each trial costs a restart, which on a device may be a reboot.
_MAX_TRIALS = 60
_GROWTH = 4


def joined(cases: Sequence[Case]) -> Case:
    return tuple(step for case in cases for step in (Reconnect(), *case))[1:]


def conversations(case: Case) -> list[Case]:
    parts: list[list[Step]] = [[]]
    for step in case:
        if isinstance(step, Reconnect):
            parts.append([])
        else:
            parts[-1].append(step)
    return list(map(tuple, parts))


def needed_cases(history: Sequence[Case], fails: Callable[[Case], bool]) -> list[Case] | None:
    """A few of the cases, in order, that make a fresh server fail. None if even all do not."""
    length = 1
    while not fails(joined(history[-length:])):
        if length >= len(history):
            return None
        length *= _GROWTH
    return _cut_down(list(history[-length:]), fails)


def _cut_down(cases: list[Case], fails: Callable[[Case], bool]) -> list[Case]:
    """Leave out ever smaller runs of cases, as in Zeller and Hildebrandt's delta debugging."""
    size, trials = len(cases), 0
    while size > 1:
        size, end = -(-min(size, len(cases)) // 2), len(cases)
        while end > 0 and trials < _MAX_TRIALS:
            start = max(0, end - size)
            if rest := cases[:start] + cases[end:]:
                trials += 1
                cases = rest if fails(joined(rest)) else cases
            end = start
    return cases
