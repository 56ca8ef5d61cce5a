"""Where a cluster's scheduler is, and how to prove oneself to it."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from backtalk._model.errors import SetupError

_USUAL_PORT = 8786
_FORMS = "Write tcp://HOST:PORT, tls://HOST:PORT, or the path of Dask's --scheduler-file."


@dataclass(frozen=True)
class Cluster:
    """Dask's own configuration supplies the files that are not given."""

    scheduler: str
    """An address, or a file that holds one."""
    tls_ca_file: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None

    @property
    def tls_files(self) -> dict[str, Path]:
        """By their flags."""
        files = {
            "--tls-ca-file": self.tls_ca_file,
            "--tls-cert": self.tls_cert,
            "--tls-key": self.tls_key,
        }
        return {flag: file for flag, file in files.items() if file}

    def address(self) -> str:
        """Always with a host: without one, Dask would pick an address, or start a cluster."""
        text = self.scheduler.strip()
        if "://" not in text and ("/" in text or text.endswith(".json") or os.path.isfile(text)):
            text = _address_in(Path(text))
        if "://" not in text:
            text = f"{'tls' if self.tls_files else 'tcp'}://{text}"
        try:
            parts = urlsplit(text)
            port = _USUAL_PORT if parts.port is None else parts.port
            if not (parts.hostname and port) or parts.path.strip("/") or " " in text:
                raise ValueError
        except ValueError:
            raise SetupError(f"--cluster {self.scheduler!r} is not an address.", _FORMS) from None
        if parts.scheme not in ("tcp", "tls", "ws", "wss"):
            raise SetupError(f"No Dask scheduler speaks {parts.scheme}://.", _FORMS)
        if self.tls_files and parts.scheme in ("tcp", "ws"):
            raise SetupError(
                f"{next(iter(self.tls_files))} is given, but {text} is not encrypted.",
                "Write tls://, and start the scheduler with its TLS files.",
            )
        host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
        return f"{parts.scheme}://{host}:{port}"


def _address_in(file: Path) -> str:
    try:
        return str(json.loads(file.read_bytes())["address"])
    except OSError as error:
        raise SetupError(
            f"The scheduler file {file} cannot be read: {error.strerror}.",
            f"Start the scheduler first: `dask scheduler --scheduler-file {file}` writes it.",
        ) from None
    except (ValueError, LookupError, TypeError):
        raise SetupError(f"{file} holds no scheduler's address.", _FORMS) from None
