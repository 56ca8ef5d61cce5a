"""Import against tshark's reassembly, on what tcpdump captures between two test hosts."""

import re
import subprocess
import sys
from itertools import groupby

import dpkt
import pytest

from backtalk._commands.seeds import import_conversations
from backtalk._model.recording import Wanted
from backtalk._model.settings.target import Transport
from backtalk._seeds.formats import read_recordings
from tests.support import PROGRAMS
from tests.support.captures import pcap

pytestmark = pytest.mark.servers

PORT = 7000
# As root, tcpdump would switch to a user that the namespace does not have.
ISOLATED = "unshare --map-user=1000 --map-group=1000 --keep-caps --net --pid --kill-child"
# The server is behind a bridge, so `-i any` sees each packet twice.
NETWORK = """
set -e
PATH=$PATH:/usr/sbin:/sbin
unshare --net sleep 60 &
host=$!
until [ "$(readlink /proc/$host/ns/net)" != "$(readlink /proc/1/ns/net)" ]; do sleep 0.01; done
client() { nsenter --net=/proc/$host/ns/net "$@"; }
ip link add near mtu 1280 type veth peer name far mtu 1280 netns $host
ip link add bridge0 type bridge
ip link set near master bridge0 up
ip link set bridge0 up
ip address add 10.9.0.1/24 dev bridge0
ip address add fd00::1/64 dev bridge0 nodad
client ip link set far gso_max_segs 1 up
client ip address add 10.9.0.2/24 dev far
client ip address add fd00::2/64 dev far nodad
dump() { tcpdump -U --immediate-mode -s 8000 -B 8000 -w "$@" 2>"$1.log" & }
dump ethernet -i near
dump nanoseconds -i near --time-stamp-precision=nano
dump cooked -i any -y LINUX_SLL
dump cooked2 -i any -y LINUX_SLL2
flush() {
  for file in ethernet nanoseconds cooked cooked2; do
    until grep -qas "$1" $file; do echo "$1" >/dev/udp/10.9.0.2/9; sleep 0.05; done
  done
}
"$0" -S "$1" serve >server.log &
flush capture-begins
until grep -q ready server.log; do sleep 0.02; done
client "$0" -S "$1" talk
flush capture-ends
"""


def shell(folder, script):
    subprocess.run(["bash", "-ec", script], cwd=folder, check=True, timeout=60)


@pytest.fixture(scope="module")
def captures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captures")
    command = ["timeout", "--signal=KILL", "60", *ISOLATED.split(), "--mount-proc", "bash", "-c"]
    subprocess.run(
        [*command, NETWORK, sys.executable, PROGRAMS / "chatter.py"], cwd=folder, check=True
    )
    return folder


def followed(file, transport):
    """tshark's conversations with the wanted port, each a list of (from the client, bytes)."""
    command = ["tshark", "-n", "-q", "-r", file]
    command += [f"-zfollow,{transport},raw,{n}" for transport in transport for n in range(12)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    found = []
    pattern = r"Follow: (\w+).*\n.*\nNode 0: .*:(\d+)\nNode 1: .*:(\d+)\n([\s0-9a-f]*)"
    for kind, first, second, rows in re.findall(pattern, output):
        if PORT in (int(first), int(second)):
            turns = [
                (row.startswith("\t") == (int(first) == PORT), bytes.fromhex(row))
                for row in rows.splitlines()
            ]
            if kind == "tcp":
                runs = groupby(turns, key=lambda turn: turn[0])
                turns = [(side, b"".join(data for _, data in run)) for side, run in runs]
            found.append(turns)
    return sorted(found)


def imported(file, output, transport=None):
    """Through transcripts and back, with the warnings."""
    notices, wanted = [], Wanted(port=PORT, transport=transport)
    import_conversations([file], output, wanted, notices.append)
    recordings = read_recordings(output, Wanted(), notices.append)
    found = sorted([turn[:2] for turn in each.turns] for each in recordings)
    return found, " ".join(notice.text for notice in notices if notice.warning)


def frames_of(captures):
    with (captures / "ethernet").open("rb") as file:
        return [frame for _, frame in dpkt.pcap.Reader(file)]


def tcp_of(frame):
    return getattr(dpkt.ethernet.Ethernet(frame).data, "tcp", None)


def numbers(captures, fits):
    """Those of the wanted TCP packets that fit, as editcap counts."""
    segments = enumerate(map(tcp_of, frames_of(captures)), 1)
    return " ".join(
        str(n) for n, tcp in segments if tcp and PORT in (tcp.sport, tcp.dport) and fits(tcp)
    )


def edited(script, fits=lambda tcp: False):
    def make(captures, file):
        shell(file.parent, f"cp {captures}/* .; CHOSEN='{numbers(captures, fits)}'; {script}")

    return make


def rewritten(rewrite, *format):
    """For what neither this network nor editcap makes."""

    def make(captures, file):
        frames = [each for frame in frames_of(captures) for each in rewrite(frame)]
        file.write_bytes(pcap(frames, *format))

    return make


def bsd_loopback(frame):
    families = {b"\x08\x00": b"\2\0\0\0", b"\x86\xdd": b"\x1e\0\0\0"}
    return [families[frame[12:14]] + frame[14:]] if frame[12:14] in families else []


def overlapping(frame):
    """A segment's first two thirds, then its last two."""
    packet = dpkt.ethernet.Ethernet(frame)
    if not isinstance(packet.data, dpkt.ip.IP) or not (tcp := tcp_of(frame)) or len(tcp.data) < 9:
        return [frame]
    third, parts = len(tcp.data) // 3, []
    for start, end in ((0, 2 * third), (third, None)):
        packet.ip.sum = 0
        packet.ip.tcp.seq, packet.ip.tcp.data = (tcp.seq + start) % 2**32, tcp.data[start:end]
        parts.append(bytes(packet))
    return parts


def is_inner_request_segment(tcp):
    return tcp.dport == PORT and len(tcp.data) > 1000


def swapping(captures, file):
    """The first segment of each long request comes after the second."""
    frames, seen = frames_of(captures), {}
    for n, tcp in enumerate(map(tcp_of, frames)):
        if tcp and is_inner_request_segment(tcp):
            seen.setdefault(tcp.sport, []).append(n)
    assert len(seen) == 2
    for first, second, *_ in seen.values():
        frames[first], frames[second] = frames[second], frames[first]
    file.write_bytes(pcap(frames, 1))


FORMS = {
    "ethernet": edited("mv ethernet form"),
    "nanoseconds": edited("mv nanoseconds form"),
    "pcapng": edited("editcap -F pcapng nanoseconds form"),
    "gzip": edited("editcap -F pcapng ethernet - | gzip >form"),
    "modified-pcap": edited("editcap -F modpcap ethernet form"),
    "raw-ip": edited("editcap -F pcap -C 14 -L -T rawip ethernet form"),
    "interfaces": edited(
        "editcap -r nanoseconds one $CHOSEN; editcap -C 14 -L -T rawip ethernet other $CHOSEN;"
        " mergecap -w both one other; reordercap both form",
        lambda tcp: tcp.dport == PORT,
    ),
    "retransmitted": edited(
        "editcap -r -t 0.0002 ethernet again $CHOSEN; mergecap -w form ethernet again",
        lambda tcp: tcp.data,
    ),
    "no-handshake": edited("editcap ethernet form $CHOSEN", lambda tcp: tcp.flags & 2),
    "big-endian": rewritten(lambda frame: [frame], 1, ">"),
    "vlan": rewritten(lambda frame: [frame[:12] + b"\x81\0\0\5" + frame[12:]], 1),
    "padding": rewritten(lambda frame: [frame.ljust(90, b"\xee")], 1),
    "bsd-loopback": rewritten(bsd_loopback, 0),
    "overlapping": rewritten(overlapping, 1),
    "out-of-order": swapping,
}


@pytest.fixture(scope="module")
def clean(captures):
    conversations = followed(captures / "ethernet", Transport)
    sizes = [[len(data) for from_client, data in each if from_client] for each in conversations]
    assert sizes == [[2, 3001, 21]] * 4
    return conversations


@pytest.mark.parametrize("form", FORMS)
def test_import_agrees_with_tshark(captures, clean, tmp_path, form):
    FORMS[form](captures, tmp_path / "form")
    assert followed(tmp_path / "form", Transport) == clean
    assert imported(tmp_path / "form", tmp_path / "seeds") == (clean, "")


@pytest.mark.parametrize("form", ["cooked", "cooked2"])
def test_what_any_interface_sees_twice_is_imported_once(captures, clean, tmp_path, form):
    assert (captures / form).stat().st_size > 1.8 * (captures / "ethernet").stat().st_size
    # tshark drops the repeats of TCP only.
    streams = followed(captures / form, ["tcp"])
    assert imported(captures / form, tmp_path / "tcp", Transport.TCP) == (streams, "")
    assert imported(captures / form, tmp_path / "all") == (clean, "")


@pytest.mark.parametrize(
    ("make", "warning"),
    [
        (edited("editcap -s 200 ethernet form"), "short snap length"),
        (edited("editcap ethernet form $CHOSEN", is_inner_request_segment), "gap of"),
    ],
    ids=["snap-length", "gap"],
)
def test_a_loss_is_named_and_nothing_is_spliced(captures, clean, tmp_path, make, warning):
    make(captures, tmp_path / "form")
    found, warnings = imported(tmp_path / "form", tmp_path / "seeds", Transport.TCP)
    assert found == [each[:3] for each in clean if not each[0][0]]
    assert warning in warnings


def test_a_capture_cut_short_gives_what_is_whole(captures, clean, tmp_path):
    content = (captures / "ethernet").read_bytes()
    streams = [each for each in clean if not each[0][0]]
    last_request_at = min(content.rindex(each[-2][1]) for each in streams)
    (tmp_path / "form").write_bytes(content[: last_request_at + 5])
    found, warnings = imported(tmp_path / "form", tmp_path / "seeds", Transport.TCP)
    assert found == [each[:-2] for each in streams]
    assert "cut short" in warnings
