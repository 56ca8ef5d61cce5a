"""Reaching the scheduler, with and without TLS."""

import json
import subprocess
import sys

import pytest

from testbed.dask_hosts import PORT
from tests.support.dask_lab import HASTY, ended, fuzzing_on, interrupted, said

pytestmark = pytest.mark.servers


def issue_certificates(folder, *names):
    """An authority, and for each name a certificate that it has signed."""
    folder.mkdir()
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    for name in ("ca", *names):
        signer = "" if name == "ca" else "-CA ca.pem -CAkey ca.key"
        command = f"{new} {signer} -subj /CN={name} -keyout {name}.key -out {name}.pem"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


def tls_flags(folder, name, authority=None):
    own = "--tls-cert", folder / f"{name}.pem", "--tls-key", folder / f"{name}.key"
    return ["--tls-ca-file", (authority or folder) / "ca.pem", *own]


def test_tls_by_flags_and_by_dasks_configuration(lab, tmp_path):
    keys = issue_certificates(tmp_path / "keys", "head", "alpha", "desk")
    foreign = issue_certificates(tmp_path / "foreign", "desk")
    plain, lab.address = lab.address, f"tls://{lab.head.address}:{PORT}"
    file = tmp_path / "scheduler.json"
    lab.scheduler("--protocol", "tls", "--scheduler-file", file, *tls_flags(keys, "head"))
    alpha = lab.host("alpha")
    lab.worker(alpha, "--nthreads", "1", "--no-nanny", *tls_flags(keys, "alpha"))

    ended(lab.fuzz("--time", "1s", *tls_flags(keys, "desk")), 0)
    assert not fuzzing_on(alpha)
    execs = lab.read("status").execs
    assert execs

    configuration = {
        "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": str(keys / "ca.pem"),
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT": str(keys / "desk.pem"),
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY": str(keys / "desk.key"),
    }
    (lab.folder / "backtalk.toml").write_text(f"cluster = {json.dumps(str(file))}")
    resume = "fuzz", "--resume", "out", "--execs", "50"
    assert "runs on alpha (tls://" in ended(lab.backtalk(*resume, environment=configuration), 0)
    assert lab.read("status").execs >= execs + 50

    for options, problem in (
        (tls_flags(keys, "desk", authority=foreign), "is not signed by the given authority"),
        (tls_flags(foreign, "desk", authority=keys), "does not let backtalk in"),
        (["--cluster", plain], "does not let backtalk in"),
        ([], "needs certificates"),
        ([*tls_flags(keys, "desk"), "--tls-key", keys / "ca.key"], "TLS settings cannot be used"),
    ):
        assert problem in ended(lab.backtalk(*resume, *options), 2)


def test_no_scheduler_and_no_workers(lab):
    assert f"error: No Dask scheduler answers at {lab.address}." in ended(
        lab.fuzz(environment=HASTY), 2
    )
    campaign = lab.fuzz()
    said(campaign, "Waiting for a Dask scheduler")
    interrupted(campaign, 2)

    lab.scheduler()
    resumed = lab.backtalk(
        "fuzz", "--resume", "out", "--cluster", lab.head.address, "--time", "1s", environment=HASTY
    )
    assert f"error: No Dask worker has joined {lab.address} in 3s." in ended(resumed, 2)


def test_without_dask_only_a_cluster_is_refused(lab):
    program = "import sys; sys.modules.update(dask=None, distributed=None)\n"
    program += "from backtalk._cli.main import main; main()"
    fuzz = sys.executable, "-c", program, "fuzz", "--execs", "10"
    refused = lab.desk.start([*fuzz, "--cluster", lab.address, *lab.target], lab.folder)
    assert "pip install '.[cluster]'" in ended(refused, 2)
    ended(lab.desk.start([*fuzz, *lab.target], lab.folder), 0)
