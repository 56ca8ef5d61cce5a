"""Run pytest as `nobody`, when called by root. Any other caller is an ordinary user already.

Python or the checkout may lie below a private folder such as /root. In a mount namespace of its
own, this covers each such folder with an open one that shows just what the tests need.
"""

import os
import sys
import tempfile
from pathlib import Path

from backtalk._target.sandbox import libc

NOBODY = 65534


def open_the_way_to(paths):
    libc.unshare(libc.CLONE_NEWNS)
    libc.mount("", "/", flags=libc.MS_REC | libc.MS_PRIVATE)
    for path in paths:
        for folder in (*reversed(path.parents), path):
            if folder.stat().st_mode & 0o005 != 0o005:
                cover(folder)


def cover(folder):
    original = os.open(folder, os.O_PATH)
    children = [child for child in folder.iterdir() if child.is_dir() or child.is_file()]
    libc.mount("open", str(folder), "tmpfs", options="mode=755")
    for child in children:
        source = Path(f"/proc/self/fd/{original}", child.name)
        (child.mkdir if source.is_dir() else child.touch)()
        libc.mount(str(source), str(child), flags=libc.MS_BIND | libc.MS_REC)


def main():
    if os.geteuid():
        return 0
    checkout = Path(__file__).resolve().parent.parent
    open_the_way_to([Path(sys.base_prefix).resolve(), Path(sys.prefix).resolve(), checkout])
    os.chdir(checkout)
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    with tempfile.TemporaryDirectory() as home:
        environment = os.environ | {"HOME": home, "HYPOTHESIS_STORAGE_DIRECTORY": home}
        environment["PATH"] = os.defpath
        options = ["-p", "no:cacheprovider", f"--basetemp={home}/tests", *sys.argv[1:]]
        command = [sys.executable, "-m", "pytest", *options]
        return os.spawnve(os.P_WAIT, sys.executable, command, environment)


if __name__ == "__main__":
    sys.exit(main())
