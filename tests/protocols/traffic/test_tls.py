"""TLS and DTLS as OpenSSL's client and server speak them, checked against tshark."""

import subprocess

import pytest

from backtalk._model.settings.target import Target
from backtalk._protocols.builtin.tls.samples import SEEDS
from backtalk._protocols.tls_client.names import HANDSHAKES
from tests.support import PROTOCOLS, backtalk, run_cases
from tests.support.traffic import record_traffic

pytestmark = pytest.mark.servers

PORT = 4433
FLIGHT = "ServerHello, Certificate, ServerKeyExchange, ServerHelloDone"
# s_server ends when its input does, unless it is quiet.
SERVER = ("openssl", "s_server", "-quiet", "-accept", f"127.0.0.1:{PORT}", "-cert", "server.pem")


@pytest.fixture
def folder(tmp_path):
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout server.pem"
    command = f"openssl req -x509 -subj /CN=localhost {key} -out server.pem"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    return tmp_path


def exchange(folder, name, server_options, client_options):
    client = f"openssl s_client -connect 127.0.0.1:{PORT} {client_options}"
    server = [*SERVER, *server_options.split()]
    traffic = record_traffic(folder, server, client, PORT, udp=name == "dtls")
    heard = traffic.heard_by(PROTOCOLS[name])
    fields = (f"{traffic.transport}.dstport", f"{name}.record.length", f"{name}.handshake.type")
    rows = traffic.fields(f"{name} && !icmp", *fields, decode_as=name)

    def column(index, from_client):
        texts = [row[index] for row in rows if (int(row[0]) == PORT) == from_client]
        return [int(each) for text in texts for each in text.split(",") if each]

    records = PROTOCOLS[name].frame(b"".join(heard.requests))
    assert [len(each) - (13 if name == "dtls" else 5) for each in records] == column(1, True)
    seen_by_tshark = [HANDSHAKES[each] for each in column(2, False)]
    return heard, seen_by_tshark


def test_tls_1_2_with_messages_over_several_records(folder):
    (folder / "chain.pem").write_bytes((folder / "server.pem").read_bytes())
    heard, seen = exchange(folder, "tls", "-cert_chain chain.pem", "-tls1_2 -maxfraglen 512")
    assert seen == [*FLIGHT.split(", "), "NewSessionTicket"]
    assert heard.states[:7] == [*seen, "ChangeCipherSpec", "encrypted"]
    assert heard.labels[:4] == ["ClientHello", "ClientKeyExchange", "ChangeCipherSpec", "encrypted"]
    assert set(heard.states[6:] + heard.labels[3:]) == {"encrypted"}


def test_tls_1_3_with_a_retry(folder):
    heard, seen = exchange(folder, "tls", "-groups P-256", "-tls1_3 -groups X25519:P-256")
    assert seen == ["ServerHello"] * 2
    assert heard.states[:3] == ["HelloRetryRequest", "ChangeCipherSpec", "ServerHello"]
    assert heard.labels[:3] == ["ClientHello", "ChangeCipherSpec", "ClientHello"]
    assert set(heard.states[3:]) == set(heard.labels[3:]) == {"encrypted"}


def test_tls_with_no_common_cipher(folder):
    heard, _ = exchange(folder, "tls", "", "-tls1_2 -cipher AES128-SHA || true")
    assert heard.states == ["alert handshake_failure"]


def test_dtls_with_fragments(folder):
    heard, seen = exchange(folder, "dtls", "-dtls1_2 -mtu 300", "-dtls1_2")
    expected = ["HelloVerifyRequest", *FLIGHT.split(", "), "NewSessionTicket"]
    # tshark names each fragment. On a slow machine, a flight may be sent again.
    assert list(dict.fromkeys(seen)) == expected
    assert seen.count("Certificate") > heard.states.count("Certificate")
    assert list(dict.fromkeys(heard.states)) == [*expected, "ChangeCipherSpec", "encrypted"]
    assert list(dict.fromkeys(heard.labels))[:2] == ["ClientHello", "ClientKeyExchange"]


def outcomes_of_seeds(folder, name, *options, seeds=()):
    protocol = PROTOCOLS[name]
    target = Target(command=(*SERVER, *options), directory=folder, protocol=name)
    return run_cases(
        target, "restart", [protocol.case_of(seed) for seed in seeds or protocol.seeds]
    )


def test_openssl_accepts_the_tls_samples_that_need_no_keys(folder):
    encrypted_flight = ", encrypted" * 4
    assert [", ".join(each.path) for each in outcomes_of_seeds(folder, "tls", seeds=SEEDS)] == [
        FLIGHT,
        "ServerHello, ChangeCipherSpec" + encrypted_flight,
        "HelloRetryRequest, ChangeCipherSpec, ServerHello" + encrypted_flight,
    ]


def test_openssl_answers_the_live_dtls_cookie(folder):
    outcomes = outcomes_of_seeds(folder, "dtls", "-dtls1_2", "-psk", "0123")
    assert [", ".join(each.path) for each in outcomes] == [
        f"HelloVerifyRequest, {flight}"
        for flight in (FLIGHT, "ServerHello, ServerHelloDone", FLIGHT)
    ]
    # The server's cookie is longer than the one in the seeds.
    assert len(outcomes[0].exchanges[2].sent) > len(PROTOCOLS["dtls"].seeds[0][1])


def test_seeds_of_a_version_that_the_server_lacks_are_named(folder):
    options = "-p", "tls", "--no-tracing", "--executor", "restart"
    shown = backtalk("check", *options, "--", *SERVER, "-tls1_2", cwd=folder).stdout
    assert "lacks the version of TLS in 2 of the 5 seeds (built-in 4, built-in 5)" in shown
    assert "password" not in shown
