"""What knowing a protocol gains: a stock server's blocks with its protocol, and with `-p raw`.

Both campaigns start from the same recording, which holds the bytes that a real client sent.
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

if not __package__:  # run as a script
    sys.path[0] = str(Path(__file__).resolve().parent.parent)

from backtalk._store.reader import CampaignReader
from benchmarks.saved import Saved
from testbed.examples import Example

_ROWS = {
    # The protocol: its example, and the recording in that example's folder.
    "ssh": ("openssh", "seeds/curve25519.transcript"),
    "resp": ("redis", "seeds/redis-cli.transcript"),
    "postgresql": ("postgresql", "seeds/psql.transcript"),
    "modbus": ("libmodbus", "seeds/mbpoll.transcript"),
    "coap": ("libcoap", "seeds/coap-client.transcript"),
    "websocket": ("libwebsockets", "seeds/websockets.transcript"),
    "http2": ("nginx", "seeds/nghttp.transcript"),
    "grpc": ("collectd", "seeds/grpcio.transcript"),
}


def measure(row: str, protocol: str, seconds: float, seed: int) -> dict[str, Any]:
    name, recording = _ROWS[row]
    example = Example(name, stock=True)
    example.prepare()
    with tempfile.TemporaryDirectory() as temporary:
        folder, output = example.set_up(Path(temporary, "server")), Path(temporary, "campaign")
        options = ["-p", protocol, "-i", recording, "--time", str(seconds), "--seed", str(seed)]
        command = [sys.executable, "-m", "backtalk", "fuzz", "-o", str(output), *options]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if result.returncode not in (0, 1):
            sys.exit(f"{result.stderr}\nerror: The campaign on {name} with -p {protocol} failed.")
        with CampaignReader(output) as store:
            last, findings = store.timeline()[-1].status, store.findings()
    return {
        "blocks": last.edges,
        "execs": last.execs,
        "executor": last.executor,
        "findings": [each.title for each in findings],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="for each run (default: 60)")
    parser.add_argument("--seed", type=int, default=1, help="default: 1")
    parser.add_argument("--protocol", action="append", choices=_ROWS, help="default: all")
    parser.add_argument("--results", type=Path, help="save rows here, and skip those it holds")
    arguments = parser.parse_args()
    saved, seconds, seed = Saved(arguments.results), arguments.seconds, arguments.seed
    print("| Protocol | Server | Blocks | With `-p raw` | Ratio | Cases | With `-p raw` |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for row in arguments.protocol or _ROWS:
        known, raw = (
            saved.row(
                f"{row}, -p {protocol}, {seconds:g} s, seed {seed}",
                partial(measure, row, protocol, seconds, seed),
            )
            for protocol in (row, "raw")
        )
        blocks = f"{known['blocks']:,} | {raw['blocks']:,}"
        ratio = known["blocks"] / max(1, raw["blocks"])
        cases = f"{known['execs']:,} | {raw['execs']:,}"
        print(f"| `{row}` | {_ROWS[row][0]} | {blocks} | {ratio:.2f} | {cases} |", flush=True)


if __name__ == "__main__":
    main()
