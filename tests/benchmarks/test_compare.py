from backtalk._cli.commands.compare import configurations_of
from backtalk._commands.options import Options
from benchmarks.parts import OPTIONS


def test_no_two_configurations_of_the_benchmark_are_alike():
    runs = [f"{name}={options}" for name, options in OPTIONS.items()]
    configurations = configurations_of(runs, Options())
    assert len({(each.search, each.inputs.target) for each in configurations}) == len(OPTIONS)
