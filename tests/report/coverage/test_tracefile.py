"""What lcov 2 demands of a tracefile: branches and functions that agree with the lines."""

from collections import Counter

from backtalk._report.coverage.figures import Function, Share, SourceCoverage, SourceFile, as_lcov


def records(file, *kinds):
    text = as_lcov(SourceCoverage("gcov", "blocks", {"a.c": file}, []))
    return [line for line in text.splitlines() if line.startswith(kinds)]


def test_branches_that_contradict_their_line_are_left_out():
    # Line 2 ran and took no branch, 3 took one without running, and 5 has no count.
    lines = Counter({1: 1, 2: 1, 3: 0, 4: 0})
    taken = {1: 1, 2: 0, 3: 1, 4: 0, 5: 0}
    branches = Counter({(line, n): count * n for line, count in taken.items() for n in (0, 1)})
    assert records(SourceFile({}, lines, branches), "BR", "L") == [
        *("BRDA:1,0,0,0", "BRDA:1,0,1,1", "BRDA:4,0,0,-", "BRDA:4,0,1,-"),
        *("BRF:4", "BRH:1", "LF:4", "LH:2"),
    ]


def test_functions_that_contradict_their_lines_are_left_out():
    file = SourceFile(lines=Counter({1: 1, 10: 0, 11: 1, 20: 0, 30: 0, 40: 1}))
    for name, line, calls in (
        *(("called", 1, 1), ("only_inlined", 10, 0), ("no_line_ran", 20, 1), ("idle", 30, 0)),
        *(("twin_called", 40, 1), ("twin_idle", 40, 0), ("lineless", 50, 0)),
    ):
        file.add_function(Function(name, line, calls, Share(0, 1)))
    assert records(file, "FNDA", "FNF", "FNH") == [
        *("FNDA:1,called", "FNDA:0,idle", "FNDA:1,twin_called", "FNDA:0,twin_idle"),
        *("FNF:4", "FNH:2"),
    ]
