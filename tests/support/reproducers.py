"""Running a finding's reproduce.py against a server that listens on port 4242."""

import subprocess
import sys

# A network of its own, whose processes all end with the shell.
OFFLINE = "unshare --user --map-root-user --net --pid --mount-proc --kill-child sh -ec"
WITH_SERVER = """
PATH=$PATH:/usr/sbin:/sbin; ip link set lo up
if [ "$1" ]; then "$@" & until grep -q ':1092 ' /proc/net/tcp; do sleep 0.01; done; fi
"$0" -I -S reproduce.py
"""


def reproduce(finding_folder, *server):
    command = [*OFFLINE.split(), WITH_SERVER, sys.executable, *server]
    return subprocess.run(command, cwd=finding_folder, capture_output=True, text=True, timeout=100)
