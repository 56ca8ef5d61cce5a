"""What is settled before Dask is imported."""

from pathlib import Path

import pytest

from backtalk._model.errors import SetupError
from backtalk._workers.dask.connect import Cluster

CERTIFICATE = Path("me.pem")


@pytest.mark.parametrize(
    ("written", "address"),
    [
        ("head", "tcp://head:8786"),
        (" head:9000 ", "tcp://head:9000"),
        ("TCP://192.0.2.1:9000/", "tcp://192.0.2.1:9000"),
        ("tls://head", "tls://head:8786"),
        ("[::1]:9000", "tcp://[::1]:9000"),
    ],
)
def test_an_address_is_completed(written, address):
    assert Cluster(written).address() == address


@pytest.mark.parametrize(
    "written",
    [
        "",
        " ",
        ":8786",
        "tcp://",
        "head:x",
        "head:0",
        "head:70000",
        "a b",
        "http://head:8787",
        "::1",
    ],
)
def test_what_names_no_scheduler_is_refused(written):
    with pytest.raises(SetupError, match="Write tcp://HOST:PORT"):
        Cluster(written).address()


def test_certificates_never_go_unused():
    assert Cluster("head", tls_cert=CERTIFICATE).address() == "tls://head:8786"
    with pytest.raises(SetupError, match="not encrypted"):
        Cluster("tcp://head", tls_cert=CERTIFICATE).address()


def test_a_scheduler_file(tmp_path):
    file = tmp_path / "scheduler.json"
    with pytest.raises(SetupError, match="Start the scheduler first"):
        Cluster(str(file)).address()
    for content in (b"", b"[]", b"{}", b"\xff"):
        file.write_bytes(content)
        with pytest.raises(SetupError, match="holds no scheduler's address"):
            Cluster(str(file)).address()
    file.write_text('{"address": "tcp://head:1"}', encoding="utf-8-sig")
    assert Cluster(str(file)).address() == "tcp://head:1"
