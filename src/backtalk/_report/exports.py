"""The formats of `backtalk export`."""

from collections.abc import Callable
from pathlib import Path

from backtalk._protocols.registry import protocol_without_code
from backtalk._report.aflnet import export_aflnet
from backtalk._report.junit import as_junit
from backtalk._report.sarif import as_sarif
from backtalk._report.state_graph import as_dot, machine_of
from backtalk._search.methods.satfuzz.sequences import sequence_table_xml
from backtalk._store.reader import CampaignReader


def _sequence_table(store: CampaignReader) -> bytes:
    settings = store.settings()
    protocol, server = protocol_without_code(settings.target), settings.target.name
    return sequence_table_xml(store.seeds(), protocol, settings.search, server)


FILE_FORMATS: dict[str, Callable[[CampaignReader, Path], bytes]] = {
    "sarif": as_sarif,
    "junit": lambda store, _: as_junit(store),
    "dot": lambda store, _: as_dot(machine_of(store)).encode(),
    "satfuzz-xml": lambda store, _: _sequence_table(store),
}
"""Each is given the root of the server's source, and returns the file's content."""

FOLDER_FORMATS: dict[str, Callable[[CampaignReader, Path], None]] = {"aflnet": export_aflnet}
"""Each is given a folder that is new or empty, and fills it."""
