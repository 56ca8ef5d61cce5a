from backtalk._cli.commands.compare import configurations_of
from backtalk._cli.config import Config
from backtalk._cli.options.target import TargetOptions
from benchmarks.parts import OPTIONS


def test_no_two_configurations_of_the_benchmark_are_alike():
    runs = [f"{name}={options}" for name, options in OPTIONS.items()]
    configurations = configurations_of(runs, TargetOptions(), Config())
    assert len({(each.search, each.inputs.target) for each in configurations}) == len(OPTIONS)
