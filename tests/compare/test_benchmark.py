from backtalk._cli.compare_command import configurations_of
from backtalk._cli.config import Config
from backtalk._cli.target_options import TargetOptions
from benchmarks.parts import OPTIONS


def test_no_two_configurations_of_the_benchmark_search_alike():
    runs = [f"{name}={options}" for name, options in OPTIONS.items()]
    searches = {each.search for each in configurations_of(runs, TargetOptions(), Config())}
    assert len(searches) == len(OPTIONS)
