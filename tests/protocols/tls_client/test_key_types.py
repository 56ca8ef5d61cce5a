"""Handshakes with each kind of key that servers have, and what is said of one that fails."""

import ssl
import subprocess
import sys

import pytest

from backtalk._model.case import Send
from backtalk._protocols.tls_client.tunnel import Tunnel
from testbed.examples import STOCK
from tests.support import PROGRAMS, backtalk, run_cases, target_for
from tests.support.clients import steps
from tests.support.tls_peer import HANDSHAKES, REQUEST, Peer, described, talk

pytestmark = pytest.mark.live

KEY_TYPES = {
    **{name: f"ec -pkeyopt ec_paramgen_curve:{name}" for name in ("P-256", "P-384", "P-521")},
    **{name: name for name in ("rsa", "rsa-pss", "ed25519", "ed448")},
}
VERSIONS = {"ECDHE": ssl.TLSVersion.TLSv1_2, "retry": ssl.TLSVersion.TLSv1_3}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    made = {name: tmp_path_factory.mktemp(name) for name in KEY_TYPES}
    for name, folder in made.items():
        request = f"req -x509 -nodes -subj /CN=localhost -newkey {KEY_TYPES[name]}"
        command = ["openssl", *request.split(), "-keyout", "key.pem", "-out", "cert.pem"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return made


@pytest.mark.parametrize("handshake", VERSIONS)
@pytest.mark.parametrize(
    ("key_type", "group"),
    [
        *((name, None) for name in KEY_TYPES if name != "ed448"),
        *(("rsa", group) for group in ("secp384r1", "secp521r1", "X448")),
    ],
)
def test_both_clients_finish_the_handshake(folders, key_type, group, handshake):
    def configure(context):
        context.maximum_version = VERSIONS[handshake]
        if group:
            context.set_ecdh_curve(group)

    peer, tunnel, plain = Peer(folders[key_type], adjust=configure), Tunnel(), b""
    tunnel.write(REQUEST)
    while outgoing := tunnel.take_outgoing():
        plain += tunnel.read(peer.answer(outgoing))
    assert plain == REQUEST
    peer = Peer(folders[key_type], adjust=configure)
    talk(peer, described(f"{HANDSHAKES[handshake]} DATA"))
    assert peer.data == REQUEST


@pytest.mark.servers
def test_an_ed448_key_works_under_both_versions(folders):
    """With GnuTLS, as a system's settings for OpenSSL may leave Ed448 out."""
    if not (program := STOCK / "usr/bin/gnutls-serv").exists():
        pytest.skip("run testbed/prepare.sh first")
    arguments = "--port", "4433", "--echo", "--x509certfile=cert.pem", "--x509keyfile=key.pem"
    target = target_for(program, folders["ed448"], *arguments, protocol="tls")
    cases = [tuple(map(Send, described(f"{HANDSHAKES[each]} DATA"))) for each in VERSIONS]
    assert [each.path[-1] for each in run_cases(target, "restart", cases)] == ["data"] * 2


@pytest.mark.parametrize(
    ("options", "start", "demand", "status", "said"),
    [
        ("-p smtp -i seed", "upgrade", "nothing", 0, "states: 220 250 220 250"),
        ("-p smtp -i seed", "upgrade", "cbc", 0, "the server sent alert handshake_failure"),
        ("-p smtp -i seed --tls", "at-once", "cbc", 2, "the server sent alert handshake_failure"),
        ("-p smtp -i seed --tls", "at-once", "certificate", 2, "clients that have no certificate"),
        ("-p tls", "at-once", "cbc", 0, "the server sent alert "),
    ],
)
def test_check_says_that_the_handshake_failed(
    folders, tmp_path, options, start, demand, status, said
):
    (tmp_path / "seed").write_bytes(b"EHLO a\r\nSTARTTLS\r\nNOOP\r\n")
    server = sys.executable, "-S", PROGRAMS / "tls_lines.py", folders["P-521"], start, demand
    arguments = *options.split(), "--executor", "fork", "--", *server
    result = backtalk("check", *arguments, cwd=tmp_path, expect=status)
    text = " ".join((result.stdout + result.stderr).split())
    assert said in text
    assert ("The TLS handshake failed" in text) == (demand != "nothing")
    assert "Give -p" not in text


def test_each_connection_has_its_own_tls(folders, tmp_path):
    server = "-S", str(PROGRAMS / "tls_lines.py"), str(folders["P-256"]), "upgrade", "nothing", "+"
    target = target_for(sys.executable, tmp_path, *server, protocol="smtp", tracing=False)
    talk = steps("0 STARTTLS", "1 open", "1 NOOP", "0 NOOP", "1 STARTTLS", "0 NOOP", "1 NOOP")
    (outcome,) = run_cases(target, "restart", [talk])
    assert outcome.path == ["220", "220", "220", "250", "250", "220", "250", "250"]
    assert len({line.split()[1] for line in outcome.key_log}) == 2
