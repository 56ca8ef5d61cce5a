"""Live TLS against OpenSSL and GnuTLS, and other protocols inside TLS."""

import re
import shlex
import shutil
import tomllib

import pytest

from backtalk._model.case import Message, Reconnect, Transfer
from backtalk._model.settings.target import Target
from backtalk._store.reader import CampaignReader
from testbed.examples import STOCK, Example
from tests.support import (
    BACKTALK,
    PROGRAMS,
    PROTOCOLS,
    backtalk,
    case,
    compile_program,
    replies,
    run_cases,
    text_servers,
    wait_until,
)
from tests.support.remote_hosts import Bench
from tests.support.traffic import record_traffic

pytestmark = pytest.mark.servers

TLS = PROTOCOLS["tls"]
WEB_SERVER = "openssl s_server -accept 127.0.0.1:4433 -cert cert.pem -key key.pem -www"
GET = "GET / HTTP/1.0\r\n"


@pytest.fixture(autouse=True)
def prepared():
    if not (STOCK / "usr/bin/gnutls-serv").exists():
        pytest.skip("run testbed/prepare.sh first")


def target_in(folder, **settings):
    options = tomllib.loads((folder / "backtalk.toml").read_text())
    command, protocol = tuple(shlex.split(options["command"])), options["protocol"]
    uid = options.get("uid")
    return Target(command=command, directory=folder, protocol=protocol, uid=uid, **settings)


@pytest.mark.parametrize("name", ["openssl", "gnutls"])
def test_every_described_conversation_completes_with_fresh_keys(name, tmp_path):
    target = target_in(Example(name, stock=True).set_up(tmp_path), fix_randomness=False)
    outcomes = run_cases(target, "fork", [TLS.case_of(seed) for seed in TLS.seeds])
    ecdhe, rsa, renegotiated, updated, retried = paths = [each.path for each in outcomes]
    for outcome in outcomes:
        assert re.search(rb"HTTP/1\.0|0\.1/PTTH", outcome.exchanges[-2].received)
        assert "CertificateVerify" in [each.label for each in outcome.exchanges]
    assert {path[-1] for path in paths} == {"alert close_notify"}
    assert ("ServerKeyExchange" in ecdhe, "ServerKeyExchange" in rsa) == (True, False)
    assert renegotiated.count("Finished") == 2
    assert {"EncryptedExtensions", "KeyUpdate"} <= set(updated)
    assert retried[0] == "HelloRetryRequest"


def test_a_campaign_finds_a_fault_in_a_renegotiation_and_replays_it(keys, tmp_path, monkeypatch):
    shutil.copytree(keys, tmp_path, dirs_exist_ok=True)
    source = PROGRAMS / "renegotiating.c"
    server = compile_program(tmp_path / "server", "-g", source, "-lssl", "-lcrypto")
    options = ("-p", "tls", "-o", "out", "--seed", 1, "--execs", 100_000, "--stop-on-finding")
    backtalk("fuzz", *options, "--", server, cwd=tmp_path, expect=1)
    with CampaignReader(tmp_path / "out") as store:
        (finding,), status = store.findings(), store.status()
    assert (finding.title, status.executor) == ("SIGSEGV in choose_signature_again", "snapshot")
    assert finding.exchanges[-1].label == "ClientHello"
    assert not finding.needs

    monkeypatch.setenv("SSLKEYLOGFILE", "keys.log")
    backtalk("replay", "out", finding.id, cwd=tmp_path, expect=1)
    backtalk("replay", "out", finding.id, "--", server, "fixed", cwd=tmp_path, expect=0)
    log = (tmp_path / "keys.log").read_text()
    secrets = re.findall(r"^CLIENT_RANDOM [0-9a-f]{64} ([0-9a-f]{96})$", log, re.M)
    assert len(set(secrets)) == len(secrets) >= 2


@pytest.fixture
def ftps(keys, tmp_path):
    folder = Example("vsftpd").set_up(tmp_path / "server")
    with (folder / "vsftpd.conf").open("a") as config:
        config.write(
            "ssl_enable=YES\nallow_anon_ssl=YES\nforce_anon_logins_ssl=YES\nrequire_ssl_reuse=NO\n"
            f"rsa_cert_file={keys}/cert.pem\nrsa_private_key_file={keys}/key.pem\n"
        )
    return folder


LOGIN = ("USER anonymous", "PASS a")


@pytest.mark.parametrize("executor", ["restart", "snapshot"])
def test_ftp_logs_in_and_transfers_inside_auth_tls(ftps, executor):
    upload = (Transfer(Message.of(b"x" * 20_000)),)
    cases = [
        case("AUTH TLS", *LOGIN, "PBSZ 0", f"PROT {level}", "TYPE I", opener, "STOR new")
        + upload
        + case("SIZE new", opener, "RETR new")
        for level, opener in (("P", "PASV"), ("P", "PORT 127,0,0,1,160,1"), ("C", "EPSV"))
    ]
    for outcome in run_cases(target_in(ftps), executor, cases, prefix=3):
        path = " ".join(outcome.path)
        assert re.fullmatch(r"220 234 331 230 200 200 200 (2..) 150 226 213 \1 150 226", path)
        assert "213 20000" in replies(outcome)
        assert outcome.exchanges[2].sent == b"USER anonymous\r\n"


def test_ftp_is_fuzzed_inside_auth_tls(ftps):
    (ftps / "seed").write_text("\n".join(("AUTH TLS", *LOGIN, "PWD", "")))
    backtalk("fuzz", "-i", "seed", "-o", "out", "--execs", 200, "--seed", 1, cwd=ftps)
    with CampaignReader(ftps / "out") as store:
        # The server takes no login outside TLS.
        beyond = {
            state
            for entry in store.seeds()
            for state in " ".join(sum(entry.replies, ())).partition("230")[2].split()
        }
        assert store.status().executor == "snapshot"
    assert len(beyond) > 8


def test_smtp_takes_a_mail_inside_starttls(keys, tmp_path):
    folder = Example("exim", stock=True).set_up(tmp_path)
    for name in ("cert.pem", "key.pem"):
        shutil.copy(keys / name, folder)
    config = (folder / "exim.conf").read_text().replace("certificate.pem", "cert.pem")
    offer = f"tls_advertise_hosts = *\ntls_privatekey = {folder}/key.pem"
    (folder / "exim.conf").write_text(config.replace("tls_advertise_hosts =", offer))
    envelope = ("MAIL FROM:<a@example.org>", "RCPT TO:<tester@example.org>")
    mail = case("EHLO a", "STARTTLS", "EHLO a", *envelope, "DATA", "To: a@example.org\r\n\r\n.")
    abandoned = (*mail[:2], Reconnect(), *mail[:1])
    outcome, begun_anew = run_cases(target_in(folder), "restart", [mail, abandoned])
    assert " ".join(begun_anew.path) == "220 250 220 220 250"
    assert " ".join(outcome.path) == "220 250 220 250 250 250 354 250"


@pytest.mark.parametrize(
    ("name", "seed", "last_state"),
    [
        ("pop3", "STLS\nUSER tester\nPASS secret\nSTAT\n", "+OK STAT"),
        ("imap", "a STARTTLS\nb LOGIN tester secret\nc SELECT INBOX\n", "OK SELECT"),
    ],
    ids=["pop3", "imap"],
)
def test_a_mailbox_is_opened_inside_an_upgrade(keys, tmp_path_factory, name, seed, last_state):
    folder = tmp_path_factory.mktemp("t")
    server, config = text_servers.dovecot(folder, name), folder / "dovecot.conf"
    offer = f"ssl = yes\nssl_cert = <{keys}/cert.pem\nssl_key = <{keys}/key.pem"
    no_other_port = f"  inet_listener {name}s {{\n port = 0\n }}\n  inet_listener"
    text = config.read_text().replace("ssl = no", offer)
    config.write_text(text.replace("  inet_listener", no_other_port))
    (folder / "seed").write_text(seed)
    client = f"{BACKTALK} check -p {name} -i seed --timeout 5s --connect 127.0.0.1:{server.port}"
    as_installed = {"setup": text_servers.AS_IF_INSTALLED, "uid": text_servers.NOBODY}
    traffic = record_traffic(folder, server.command.split(), client, server.port, **as_installed)
    assert re.search(f"states: .*{re.escape(last_state)}$", traffic.client_output, re.M)
    assert b"secret" not in traffic.capture.read_bytes()


@pytest.mark.parametrize("executor", ["restart", "snapshot"])
def test_http_shakes_hands_anew_on_each_connection(keys, executor):
    target = Target(command=tuple(WEB_SERVER.split()), directory=keys, protocol="http", tls=True)
    (outcome,) = run_cases(target, executor, [case(GET, GET)])
    assert outcome.path == ["200", "200"]
    assert len(set(outcome.key_log)) == 8


def test_a_server_that_speaks_no_tls_is_quoted(tmp_path):
    result = backtalk("fuzz", "--tls", cwd=Example("vsftpd").set_up(tmp_path), expect=2)
    assert "(not TLS) 220" in result.stderr
    assert "leave --tls out" in result.stderr


def test_connect_shakes_hands_too(keys, tmp_path):
    shutil.copytree(keys, tmp_path, dirs_exist_ok=True)
    (tmp_path / "seed").write_bytes(f"{GET}\r\n".encode() * 2)
    with Bench("openssl", tmp_path, has_device=False) as bench:
        bench.run("sh", "-c", bench.restart_command(*WEB_SERVER.split()[1:]))
        wait_until(lambda: "ACCEPT" in bench.log())
        server = ("--connect", "127.0.0.1:4433")
        inside = bench.backtalk("check", "-p", "http", "--tls", "-i", "seed", *server).stdout
    assert "states: 200 200" in inside
