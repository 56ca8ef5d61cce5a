"""The options of `fuzz` that put its workers on a Dask cluster."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from backtalk._cli.options.groups import given_flags
from backtalk._model.errors import SetupError
from backtalk._model.settings.workers import AUTO_JOBS
from backtalk._workers.coordinator import WorkerPool

_PANEL = "Many machines"


def _pem_file(help: str) -> object:
    return typer.Option(metavar="FILE", help=help, rich_help_panel=_PANEL, readable=False)


@dataclass(frozen=True, kw_only=True)
class ClusterOptions:
    cluster: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS",
            help="Run on the workers of this Dask scheduler, or of its --scheduler-file.",
            rich_help_panel=_PANEL,
        ),
    ] = None
    tls_ca_file: Annotated[Path | None, _pem_file("The cluster's certificate authority.")] = None
    tls_cert: Annotated[Path | None, _pem_file("Your certificate, for the scheduler.")] = None
    tls_key: Annotated[Path | None, _pem_file("Its key, unless that file holds it.")] = None


def pool_for(
    flags: ClusterOptions, jobs_flag: int | None, options: ClusterOptions, jobs: int | None
) -> WorkerPool | None:
    """None for this machine. `options` and `jobs` are the flags, filled in from backtalk.toml."""
    if options.cluster is None or (jobs_flag is not None and flags.cluster is None):
        if given := given_flags(flags):
            raise SetupError(
                f"{given[0]} is for reaching a Dask scheduler, and no --cluster is given.",
                "Add --cluster ADDRESS. To fuzz a server that speaks TLS, give --tls.",
            )
        return None
    if (jobs if flags.cluster is None else jobs_flag) not in (None, AUTO_JOBS):
        raise SetupError(
            "With --cluster there is a worker for each of Dask's threads, so -j has no say.",
            "Leave out one or the other. `dask worker --nthreads N` sets the number on a host.",
        )
    if not find_spec("distributed"):
        raise SetupError(
            "--cluster needs Dask distributed, which is not installed.",
            "Run `pip install '.[cluster]'` in backtalk's folder, here and on each worker's host.",
        )
    from backtalk._workers.dask.connect import Cluster
    from backtalk._workers.dask.pool import ClusterPool

    return ClusterPool(
        Cluster(options.cluster, options.tls_ca_file, options.tls_cert, options.tls_key)
    )
