"""Loading seeds without a server."""

from backtalk._model.recording import Wanted
from backtalk._seeds.formats import read_recordings
from backtalk._seeds.load import entries_of, seeds_of


def load_seeds(path, protocol, notify):
    wanted = Wanted(transport=protocol.transport, protocol=protocol)
    return entries_of(seeds_of(read_recordings(path, wanted, notify), protocol, notify))
