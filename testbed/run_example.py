"""Prepare an example's server, and fuzz it. Other options go to backtalk."""

import argparse
import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

if not __package__:  # run as a script
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from testbed.examples import CACHE, NAMES, Example


def working_folder(example: Example) -> Path:
    """Kept until the example is edited, so that a resumed campaign meets the same keys."""
    suffix = "-coverage" if example.coverage else "" if example.is_instrumented else "-stock"
    folder = CACHE.resolve().parent / "examples" / f"{example.name}{suffix}"
    if re.search(r"""[\s"'\\:%$#]""", str(folder)):
        _fail(f"The servers' configs cannot name {folder}.", "Clone to a path with plainer names.")
    files = sorted(path for path in example.source.rglob("*") if path.is_file())
    contents = [bytes(folder), *(each for path in files for each in (path.name, path.read_bytes()))]
    fingerprint = hashlib.sha256(repr(contents).encode()).hexdigest()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".made-from").open("a+") as record:
        fcntl.flock(record, fcntl.LOCK_EX)
        record.seek(0)
        if record.read() != fingerprint or not folder.exists():
            record.truncate(0)
            shutil.rmtree(folder, ignore_errors=True)
            example.set_up(folder)
            record.write(fingerprint)
    return folder


def _fail(problem: str, fix: str) -> NoReturn:
    print(f"error: {problem}\nfix: {fix}", file=sys.stderr)
    sys.exit(2)


def main() -> None:
    parser = argparse.ArgumentParser("examples/run", description=__doc__, allow_abbrev=False)
    parser.add_argument("name", metavar="NAME", type=_name, choices=NAMES, help=", ".join(NAMES))
    build = parser.add_mutually_exclusive_group()
    build.add_argument("--stock", action="store_true", help="take Debian's binary, as it is")
    build.add_argument(
        "--coverage", metavar="DIR", help="run `backtalk coverage` on this campaign instead"
    )
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--check", action="store_true", help="run `backtalk check` instead")
    instead.add_argument("--prepare", action="store_true", help="only prepare; print the folder")
    arguments, options = parser.parse_known_args()

    example = Example(arguments.name, arguments.stock, arguments.coverage is not None)
    try:
        example.prepare()
        folder = working_folder(example)
    except (subprocess.CalledProcessError, OSError) as error:
        _fail(f"Could not prepare {example.name}: {error}", "Mend that, and run this again.")
    except KeyboardInterrupt:
        sys.exit(130)
    if arguments.prepare:
        print(folder)
        return
    resumes = any(option.startswith("--resume") for option in options)
    config = () if resumes else ("--config", str(folder / "backtalk.toml"))
    usual = ["coverage", arguments.coverage] if example.coverage else ["fuzz"]
    command = ["check"] if arguments.check else usual
    os.execv(sys.executable, [sys.executable, "-m", "backtalk", *command, *config, *options])


def _name(text: str) -> str:
    """As the shell completes it, too: examples/proftpd/."""
    return Path(text).name.lower()


if __name__ == "__main__":
    main()
