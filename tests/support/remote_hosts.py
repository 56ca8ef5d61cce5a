"""Hosts for --connect, in namespaces of their own with no route out. All ends with the bench."""

import shlex
import subprocess
import sys
from pathlib import Path

from tests.support import backtalk, wait_until

DEVICE, NEIGHBOUR, BROADCAST = "192.0.2.2", "192.0.2.3", "192.0.2.255"

_LOOPBACK = f"""
{sys.executable} -c 'import backtalk._target.sandbox.namespaces as n; n.raise_loopback()'
"""
# Without IPv6 the wire is quiet, so that packets can be counted. Names come from a file only.
_WIRE = f"""
echo 1 > /proc/sys/net/ipv6/conf/default/disable_ipv6 || true
touch device.net && unshare --net=device.net true
ip link add near type veth peer name far netns ./device.net
ip address add 192.0.2.1/24 dev near && ip link set near up
nsenter --net=device.net sh -ec '
    ip address add {DEVICE}/24 dev far; ip address add {NEIGHBOUR}/24 dev far; ip link set far up'
printf '127.0.0.1 localhost\\n{DEVICE} device.test\\n' > hosts && mount --bind hosts /etc/hosts
echo 'hosts: files' > nsswitch && mount --bind nsswitch /etc/nsswitch.conf
"""
_UNSHARE = "unshare --user --map-root-user --net --pid --mount-proc --kill-child"


class Bench:
    def __init__(self, program, folder, has_device):
        self.folder = folder
        self._program = [*["nsenter", "--net=device.net"] * has_device, str(program)]
        self._script = f"PATH=$PATH:/usr/sbin:/sbin {_LOOPBACK}{_WIRE * has_device} echo; read _"

    def __enter__(self):
        command = [*_UNSHARE.split(), "sh", "-ec", self._script]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._holder = holder = subprocess.Popen(command, cwd=self.folder, **pipes)
        assert holder.stdout.readline(), "the bench could not be made"
        self._first = int(Path(f"/proc/{holder.pid}/task/{holder.pid}/children").read_text())
        namespaces = ("--user", "--net", "--pid", "--mount", "--preserve-credentials", "--wd")
        self._enter = ("nsenter", f"--target={self._first}", *namespaces)
        return self

    def __exit__(self, *_):
        self._holder.communicate(timeout=30)

    def restart_command(self, *options):
        server = shlex.join([*self._program, *options])
        return f"[ -e pid ] && kill -9 $(cat pid); {server} >> log 2>&1 & echo $! > pid"

    def start(self, *options):
        starts = self.log().count("listening")
        self.run("sh", "-c", self.restart_command(*options))
        wait_until(lambda: self.log().count("listening") > starts)

    def log(self):
        log = self.folder / "log"
        return log.read_text() if log.exists() else ""

    def run(self, *command):
        options = {"capture_output": True, "text": True, "timeout": 60, "check": True}
        return subprocess.run([*self._enter, *command], **options).stdout

    def backtalk(self, *arguments, expect=0):
        return backtalk(*arguments, cwd=self.folder, expect=expect, wrapper=self._enter)

    def packets_sent(self):
        """On any interface of the host that backtalk runs on."""
        lines = Path(f"/proc/{self._first}/net/dev").read_text().splitlines()[2:]
        return sum(int(line.partition(":")[2].split()[9]) for line in lines)
