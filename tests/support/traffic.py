"""A real client talking to a real server on a network of their own, and tshark's view of it."""

import shlex
import subprocess
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from backtalk._model.settings.target import Transport

_ISOLATED = ("unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc")
# The last datagram shows when dumpcap has written all before it.
_SCRIPT = """
set -e
PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
{setup}
dumpcap -q -i lo -P -w - >traffic.pcap 2>dumpcap.log &
flush() {{
  until grep -qa "$1" traffic.pcap; do echo "$1" >/dev/udp/127.0.0.1/9; sleep 0.05; done
}}
flush capture-begins
{server} >server.log 2>&1 </dev/null &
until ss -Hln{kind} "sport = {port}" | grep -q .; do kill -0 $!; sleep 0.02; done
({client}) >client.log 2>&1 </dev/null
flush capture-ends
"""


def gst_launch(source):
    """It fails now and then as it ends, while it sends its PAUSE. The capture tells the rest."""
    return f"gst-launch-1.0 -q {source} ! identity eos-after=3 ! fakesink || true"


def record_traffic(folder, server, client, port, *, udp=False, setup="", uid=1000):
    """`server` is a list of words; `client` and `setup` are shell scripts. All run in `folder`.

    With `uid` 0 the server is root of the network, and may bind a port below 1024.
    """
    as_user = ["unshare", f"--map-user={uid}", f"--map-group={uid}"] if uid else []
    script = _SCRIPT.format(
        setup=setup,
        server=shlex.join(map(str, [*as_user, *server])),
        client=client,
        port=port,
        kind="u" if udp else "t",
    )
    command = ["timeout", "--signal=KILL", "90", *_ISOLATED, "bash", "-c", script]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    logs = {log.name: log.read_text(errors="replace") for log in folder.glob("*.log")}
    assert result.returncode == 0, (result.stderr, logs)
    return Traffic(folder / "traffic.pcap", port, "udp" if udp else "tcp", logs["client.log"])


@dataclass
class Heard:
    requests: list
    labels: list
    states: list


@dataclass
class Traffic:
    capture: Path
    port: int
    transport: str
    client_output: str

    def fields(self, display_filter, *names, decode_as=None):
        """One row of texts for each packet. A field that occurs twice is joined by commas."""
        command = ["tshark", "-n", "-r", self.capture, "-Y", display_filter, "-T", "fields"]
        command += [word for name in names for word in ("-e", name)]
        if decode_as:
            command += ["-d", f"{self.transport}.port=={self.port},{decode_as}"]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return [line.split("\t") for line in output.splitlines()]

    def conversations(self):
        """For each of the client's ports, its packets as (from the client, payload)."""
        layer = self.transport
        rows = self.fields(
            f"{layer}.payload && !icmp && !icmpv6 && !tcp.analysis.retransmission",
            *(f"{layer}.{name}" for name in ("srcport", "dstport", "payload")),
        )
        by_client = {}
        for source, destination, payload in rows:
            if int(destination) == self.port or source in by_client:
                by_client.setdefault(source, []).append((True, bytes.fromhex(payload)))
            elif int(source) == self.port or destination in by_client:
                by_client.setdefault(destination, []).append((False, bytes.fromhex(payload)))
        return list(by_client.values())

    def heard_by(self, protocol):
        """What the protocol makes of all the conversations, one after another."""
        protocol, heard = protocol.over(Transport(self.transport)), Heard([], [], [])
        for packets in self.conversations():
            dialogue = protocol.start()
            for from_client, run in groupby(packets, key=lambda packet: packet[0]):
                payloads = [payload for _, payload in run]
                if not from_client:
                    heard.states += [state for each in payloads for state in dialogue.receive(each)]
                    continue
                heard.states += dialogue.pause(closed=False)
                if self.transport == "tcp":
                    payloads = protocol.frame(b"".join(payloads))
                heard.requests += payloads
                heard.labels += [dialogue.send(protocol.mark(each))[0] for each in payloads]
            heard.states += dialogue.pause(closed=True)
        return heard
