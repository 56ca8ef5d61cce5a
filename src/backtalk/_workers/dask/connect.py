"""Where a Dask scheduler is, and connecting to it. The client listens on no port."""

import asyncio
import json
import logging
import os
import ssl
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import dask.config
from dask.utils import parse_timedelta
from distributed import Client, Security
from distributed.versions import VersionMismatchWarning

from backtalk._model.errors import SetupError

_USUAL_PORT = 8786
_FORMS = "Write tcp://HOST:PORT, tls://HOST:PORT, or the path of Dask's --scheduler-file."

_TIME_TO_CLOSE_S = 3.0
_TLS_SETTINGS = {
    "--tls-ca-file": "tls_ca_file",
    "--tls-cert": "tls_client_cert",
    "--tls-key": "tls_client_key",
}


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
        """The TLS files that were given, by their flags."""
        files = zip(_TLS_SETTINGS, (self.tls_ca_file, self.tls_cert, self.tls_key), strict=True)
        return {flag: file for flag, file in files if file}

    def address(self) -> str:
        """The scheduler's full address. Without a host, Dask would pick one, or start a cluster."""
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


def silence_dask() -> None:
    """Dask's tracebacks would land on the status screen. backtalk reports their causes itself."""
    logging.disable()
    warnings.simplefilter("ignore", VersionMismatchWarning)


def security_for(cluster: Cluster, address: str) -> Security | None:
    """The TLS settings. None leaves them to Dask's configuration, which may name a loader."""
    given: dict[str, Any] = {}
    for flag, file in cluster.tls_files.items():
        given[_TLS_SETTINGS[flag]] = str(file)
        try:
            file.read_bytes()
        except OSError as error:
            raise SetupError(
                f"{flag} {file} cannot be read: {error.strerror}.", "Give it a PEM file."
            ) from None
    if not given and dask.config.get("distributed.client.security-loader"):
        return None
    try:
        security = Security(**given)
        context = security.get_connection_args("client")["ssl_context"]
    except (OSError, ValueError) as error:
        raise SetupError(
            f"The TLS settings cannot be used: {error}.",
            "--tls-ca-file and --tls-cert are certificates in PEM, and --tls-key is the key of the"
            " latter, with no passphrase. Dask's configuration supplies those not given.",
        ) from None
    if address.startswith("tls://") and not context:
        raise SetupError(
            f"{address} needs certificates.",
            "Give --tls-ca-file, --tls-cert and --tls-key, or set them in Dask's configuration.",
        )
    if address.startswith("tcp://") and security.require_encryption:
        raise SetupError(
            f"Dask's configuration requires encryption, which {address} lacks.", "Write tls://."
        )
    return security


def connect_timeout_s() -> float:
    return float(parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")))


async def connect(address: str, security: Security | None) -> Client:
    client = Client(address, security=security, asynchronous=True, set_as_default=False)
    try:
        # Dask would wait for ever on a port that accepts, and then says nothing.
        await asyncio.wait_for(client, connect_timeout_s() + 5)
    except Exception as error:
        raise _explained(address, error) from None
    finally:
        if client.status != "running":
            await close(client)
    return client


async def close(client: Client) -> None:
    with suppress(Exception):
        await asyncio.wait_for(client.close(), _TIME_TO_CLOSE_S)


def _explained(address: str, error: BaseException) -> SetupError:
    causes = [error]
    while cause := causes[-1].__cause__ or causes[-1].__context__:
        causes.append(cause)
    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
        return SetupError(
            f"The certificate of {address} is not signed by the given authority, or has expired.",
            "Give --tls-ca-file the file that the scheduler was started with.",
        )
    if isinstance(error, ImportError):
        return SetupError(
            f"The scheduler at {address} refuses this version of Dask: {error}",
            "Install the same Python and Dask on every host.",
        )
    if str(error).startswith("Timed out trying to connect") and "ssl" not in str(causes).lower():
        return SetupError(
            f"No Dask scheduler answers at {address}.",
            "Start one with `dask scheduler --host HOST`, and give the address that it prints.",
        )
    return SetupError(
        f"Something listens at {address}, but does not let backtalk in as a Dask client.",
        "Check that this is the scheduler's port and not the dashboard's, that tcp:// or tls://"
        " matches the address that the scheduler prints, and that its CA has signed --tls-cert.",
    )
