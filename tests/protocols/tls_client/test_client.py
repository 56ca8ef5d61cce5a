"""The client's cryptography, against a server in memory."""

import pickle
import ssl
import subprocess
import sys
from random import Random

import pytest

from backtalk._model.errors import SetupError
from backtalk._model.roles import Choice, Seed
from backtalk._protocols.builtin.tls.messages import DESCRIPTION
from backtalk._protocols.builtin.tls.samples import SEEDS as RECORDED
from backtalk._protocols.describe.description import with_value
from backtalk._protocols.tls_client.session import RecordLayer
from backtalk._protocols.tls_client.tunnel import Tunnel
from backtalk._search.mutate.default import CaseMutator
from backtalk._search.mutate.havoc import Havoc
from tests.support import PROTOCOLS
from tests.support.tls_peer import (
    FLIGHT,
    FLIGHT_13,
    HANDSHAKES,
    REQUEST,
    TLS,
    Peer,
    described,
    talk,
)


def changed(key, value):
    return with_value(DESCRIPTION.message(key.partition(".")[0]), key, value)


def on_p256(context):
    context.set_ecdh_curve("prime256v1")


def only_1_2(context):
    context.maximum_version = ssl.TLSVersion.TLSv1_2


@pytest.mark.live
@pytest.mark.parametrize("demands_certificate", [False, True])
@pytest.mark.parametrize("kind", HANDSHAKES)
def test_the_secrets_are_those_in_the_peers_key_log(keys, tmp_path, kind, demands_certificate):
    peer, dialogue = Peer(keys, tmp_path / "log", demands_certificate), TLS.start()
    states = talk(peer, described(f"{HANDSHAKES[kind]} DATA"), dialogue)
    assert (states[-1], peer.data) == ("data", REQUEST)
    assert bool(peer.tls.getpeercert()) == demands_certificate
    assert ("ServerKeyExchange" in states) == (kind == "ECDHE")
    logged = (tmp_path / "log").read_text().splitlines()
    theirs = {line for line in logged if line.startswith(("CLIENT_", "SERVER_"))}
    assert set(dialogue.key_log()) == theirs != set()


@pytest.mark.live
@pytest.mark.parametrize(
    ("first", "rest"),
    [
        (changed("HELLO.suites", b"\xc0\x30"), FLIGHT),
        (changed("HELLO.groups", b"\0\x17"), FLIGHT),
        (changed("HELLO.random", bytes(32)), FLIGHT),
        (changed("HELLO.extended_master_secret type", b"\x0a\x0a"), FLIGHT),
        (changed("HELLO_RSA.version", b"\3\4"), FLIGHT),
        (changed("HELLO_13.suites", b"\x13\x02"), FLIGHT_13),
        (changed("HELLO_13.host", b"x" * 200), FLIGHT_13),
        (TLS.mark(RECORDED[0][0].replace(b"\xcc\xa8", b"\x0a\x0a")), FLIGHT),
    ],
)
def test_the_keys_follow_the_hello_that_was_really_sent(keys, first, rest):
    peer = Peer(keys, adjust=lambda context: context.set_ciphers("AESGCM"))
    talk(peer, [first, *described(f"{rest} DATA")])
    assert peer.data == REQUEST


@pytest.mark.live
@pytest.mark.parametrize(
    ("messages", "last_state"),
    [
        (described(f"{HANDSHAKES['ECDHE']} FINISHED"), "alert unexpected_message"),
        (described(f"{HANDSHAKES['1.3']} FINISHED_13"), "alert unexpected_message"),
        (described("HELLO_13 KEY_UPDATE"), "alert unexpected_message"),
        (described("HELLO KEY_EXCHANGE FINISHED"), "alert unexpected_message"),
        (described(f"{HANDSHAKES['ECDHE']} HELLO"), "alert no_renegotiation"),
        (described(f"{HANDSHAKES['1.3']} KEY_UPDATE DATA KEY_UPDATE KEY_UPDATE DATA"), "data"),
        (
            [*described("HELLO_13"), changed("FINISHED_13.verify data", bytes(48))],
            "alert decrypt_error",
        ),
        (
            [*described(HANDSHAKES["1.3"]), changed("KEY_UPDATE.update requested", b"\7")],
            "alert illegal_parameter",
        ),
    ],
)
def test_a_wrong_message_is_decrypted_and_judged_by_its_content(keys, messages, last_state):
    assert talk(Peer(keys), messages)[-1] == last_state


@pytest.mark.live
@pytest.mark.parametrize("kind", HANDSHAKES)
def test_a_copy_has_cipher_state_of_its_own(keys, kind):
    peer, dialogue = Peer(keys), TLS.start()
    talk(peer, described(HANDSHAKES[kind]), dialogue)
    for message in described("DATA KEY_UPDATE HELLO CHANGE_CIPHER"):
        dialogue.copy().send(message)
    assert talk(peer, described("DATA"), dialogue.copy()) == ["data"]


def test_a_recording_is_sent_as_it_is():
    for seed in RECORDED:
        dialogue = TLS.start()
        assert tuple(dialogue.send(step.message)[1] for step in TLS.case_of(seed)) == seed


@pytest.mark.live
@pytest.mark.parametrize("kind", HANDSHAKES)
def test_any_reply_gives_the_same_states_however_it_is_chunked(keys, kind):
    rng, peer, dialogue, moments = Random(1), Peer(keys), TLS.start(), []
    havoc = Havoc(lambda rng: b"\3\3")
    for message in described(f"{HANDSHAKES[kind]} DATA"):
        if reply := peer.answer(dialogue.send(message)[1]):
            moments.append((dialogue.copy(), reply))
            dialogue.receive(reply)
    for _ in range(150):
        before, reply = rng.choice(moments)
        cut = rng.choice((100, len(reply)))  # the hello decides most
        data = rng.choice((havoc.mutate, havoc.mutate_in_place))(reply[:cut], rng) + reply[cut:]
        whole, chunked, size = before.copy(), before.copy(), rng.choice((7, 50))
        chunks = (data[start : start + size] for start in range(0, len(data), size))
        assert [s for chunk in chunks for s in chunked.receive(chunk)] == whole.receive(data)
        for message in described(f"{FLIGHT} HELLO_13"):
            assert whole.send(message)[0].isprintable()
        assert len(Tunnel().read(data)) <= len(data)


@pytest.mark.live
def test_any_mutant_can_be_sent_and_many_are_read_by_the_server(keys):
    rng, mutator, endings = Random(1), CaseMutator(TLS, ()), []
    seeds = [Seed(n, TLS.case_of(seed), (), False) for n, seed in enumerate(TLS.seeds)]
    for seed in seeds:
        mutator.add(seed)
    for _ in range(200):
        seed = rng.choice(seeds)
        case = mutator.mutate(Choice(seed, rng.randrange(len(seed.case))), rng)
        endings += talk(Peer(keys), [step.message for step in case])[-1:]
    assert len(set(endings)) > 8
    assert endings.count("alert bad_record_mac") + endings.count("encrypted") < len(endings) / 10


def test_an_endless_handshake_takes_bounded_memory():
    session, record = RecordLayer(), b"\x16\3\3\x40\4\x0b\0\x40\0" + bytes(0x4000)
    assert len([each for _ in range(100) for each in session.read(record)]) == 100
    assert len(pickle.dumps(session)) < 1 << 19


@pytest.mark.live
@pytest.mark.parametrize("adjust", [lambda context: None, on_p256, only_1_2])
@pytest.mark.parametrize("asks", [ssl.CERT_NONE, ssl.CERT_OPTIONAL])
def test_a_tunnel_shakes_hands_by_itself_and_holds_data_back_until_then(keys, adjust, asks):
    def configure(context):
        adjust(context)
        context.verify_mode = asks

    peer, tunnel, plain = Peer(keys, adjust=configure), Tunnel(), b""
    tunnel.write(long := Random(1).randbytes(40_000))
    while outgoing := tunnel.take_outgoing():
        plain += tunnel.read(peer.answer(outgoing))
    assert plain == long
    assert not tunnel.is_shaking_hands


@pytest.mark.live
def test_a_tunnel_says_why_it_has_failed(keys):
    def without_gcm(context):
        only_1_2(context)
        context.set_ciphers("AES128-SHA")

    tunnel = Tunnel()
    tunnel.read(Peer(keys, adjust=without_gcm).answer(tunnel.take_outgoing()))
    assert (tunnel.trouble, tunnel.is_shaking_hands) == (b"(TLS alert handshake_failure)", False)
    tunnel = Tunnel()
    tunnel.read(b"220 hello\r\n")
    assert tunnel.trouble == b"(not TLS) 220 hello\r\n"


def test_datagrams_cannot_go_inside_tls():
    with pytest.raises(SetupError, match="--tls needs a stream"):
        PROTOCOLS["dns"].in_tls()


@pytest.mark.live
def test_other_protocols_do_not_load_cryptography():
    code = (
        "import sys, backtalk._target.client.client, backtalk._protocols.builtin.tls;"
        "sys.exit('cryptography' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
