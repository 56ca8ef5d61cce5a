"""An example as a `Target`, for those who start its server without the command line."""

import shlex
import tomllib
from pathlib import Path

from backtalk._model.settings.target import Target
from testbed.examples import Example


def target_of(example: Example, folder: Path) -> Target:
    """Sets the example up in `folder`."""
    config = tomllib.loads((example.set_up(folder) / "backtalk.toml").read_text())
    command = tuple(shlex.split(config["command"]))
    optional = {name: config[name] for name in ("uid", "login") if name in config}
    return Target(command=command, directory=folder, protocol=config["protocol"], **optional)
