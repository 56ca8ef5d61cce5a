import math

import pytest

from backtalk._cli.commands.compare import configurations_of
from backtalk._commands.options import Options
from benchmarks import columns
from benchmarks.cells import AUTO, RELEASE, Cell
from benchmarks.known_bugs import BugTable
from benchmarks.parts import PARTS
from benchmarks.results import Bug, Result, Results
from benchmarks.tables import Table, spread

CELLS = {cell for part in PARTS.values() for cell in part.cells}


@pytest.fixture
def results(tmp_path):
    return Results(tmp_path, trials=3)


def keep(results, cell, number, rate=1, bugs=()):
    results.folder_of(cell).mkdir(parents=True, exist_ok=True)
    speeds = [(cell.seconds, rate * cell.seconds, 1)]
    results.save(cell, number, Result(seconds=cell.seconds, speeds=speeds, bugs=list(bugs)))


def test_no_two_cells_share_a_folder():
    assert len({cell.name for cell in CELLS}) == len(CELLS)


def test_backtalk_takes_the_options_of_every_cell():
    options = {cell.fuzzer for cell in CELLS if cell.fuzzer.startswith("--")}
    runs = [f"run{number}={each}" for number, each in enumerate(options)]
    assert len(configurations_of(runs, Options())) == len(runs)


def test_a_trial_that_never_got_there_counts_in_the_median():
    assert spread([3, math.inf, 1]) == "3 (1 to never)"
    assert spread([3, math.inf, math.inf]) == "never (3 to never)"


def test_a_longer_trial_is_read_at_the_tables_time_and_missing_ones_are_left_out(results):
    cells = [Cell("exim", AUTO, 300), Cell("exim", RELEASE, 60), Cell("proftpd", AUTO, 60)]
    for number, rate in enumerate((10, 40, 20), 1):
        keep(results, cells[0], number, rate)
    keep(results, cells[1], 1, rate=5)
    table = Table("", cells, [columns.with_lead(columns.EXECS)], at_s=60, averaged=["exim"])
    _, rows, mean = table.render(results)
    assert rows.splitlines()[2:] == [
        "| Exim | `auto` | 3 | 1,200 (600 to 2,400) |  |",
        "| Exim | The release | 1 | 300 | 4.00\N{MULTIPLICATION SIGN} |",
    ]
    assert "4.00" in mean


def test_only_crashes_that_a_later_build_surely_lacks_count_as_long_fixed(results):
    cell = Cell("live555-asan", AUTO, 300)
    bugs = [
        Bug("a", "A", "crash", 2, "v2"),
        Bug("b", "B", "crash", 3, "v2", "no reply"),
        Bug("c", "C", "crash", 4),
        Bug("d", "D", "hang", 5, "v2"),
    ]
    keep(results, cell, 1, bugs=bugs)
    keep(results, cell, 2, bugs=[bugs[0]._replace(time_s=4)])
    _, rows = BugTable([cell]).render(results)
    assert "| A | v2 | 3.0 (2.0 to 4.0) |" in rows
    assert "| Long-fixed crashes in each trial |  | 1, 1 |" in rows
