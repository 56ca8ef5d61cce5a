"""The numbers of TLS and DTLS, their states and labels, and the references that a client fills."""

from hashlib import sha256

from backtalk._model.outcome import State
from backtalk._protocols.wire.packets import ENCRYPTED, MALFORMED

CONTENT_TYPES = range(20, 25)
CHANGE_CIPHER_SPEC, ALERT, HANDSHAKE, APPLICATION_DATA, HEARTBEAT = CONTENT_TYPES

CLIENT_HELLO, SERVER_HELLO = "ClientHello", "ServerHello"
RETRY_REQUEST, VERIFY_REQUEST = "HelloRetryRequest", "HelloVerifyRequest"
CIPHER_CHANGE, FINISHED, KEY_UPDATE = "ChangeCipherSpec", "Finished", "KeyUpdate"
DATA = "data"
"""Application data that is not, or no longer, encrypted."""
PARTIAL_LABEL = "(partial)"
NOT_TLS = b"(not TLS) "
"""In an exchange, before bytes that came where a record was due."""
_UNKNOWN = "unknown handshake"
# fmt: off
HANDSHAKES = {
    0: "HelloRequest", 1: CLIENT_HELLO, 2: SERVER_HELLO, 3: VERIFY_REQUEST,
    4: "NewSessionTicket", 5: "EndOfEarlyData", 8: "EncryptedExtensions", 11: "Certificate",
    12: "ServerKeyExchange", 13: "CertificateRequest", 14: "ServerHelloDone",
    15: "CertificateVerify", 16: "ClientKeyExchange", 20: "Finished", 21: "CertificateURL",
    22: "CertificateStatus", 23: "SupplementalData", 24: "KeyUpdate", 25: "CompressedCertificate",
}
_ALERTS = {
    0: "close_notify", 10: "unexpected_message", 20: "bad_record_mac", 21: "decryption_failed",
    22: "record_overflow", 30: "decompression_failure", 40: "handshake_failure",
    41: "no_certificate", 42: "bad_certificate", 43: "unsupported_certificate",
    44: "certificate_revoked", 45: "certificate_expired", 46: "certificate_unknown",
    47: "illegal_parameter", 48: "unknown_ca", 49: "access_denied", 50: "decode_error",
    51: "decrypt_error", 60: "export_restriction", 70: "protocol_version",
    71: "insufficient_security", 80: "internal_error", 86: "inappropriate_fallback",
    90: "user_canceled", 100: "no_renegotiation", 109: "missing_extension",
    110: "unsupported_extension", 111: "certificate_unobtainable", 112: "unrecognized_name",
    113: "bad_certificate_status_response", 114: "bad_certificate_hash_value",
    115: "unknown_psk_identity", 116: "certificate_required", 120: "no_application_protocol",
}
# fmt: on
# A ServerHello with this in place of its random bytes asks for another ClientHello.
_RETRY_RANDOM = sha256(b"HelloRetryRequest").digest()
_WITHIN_FLIGHT = frozenset(
    {SERVER_HELLO, CIPHER_CHANGE, *(HANDSHAKES[number] for number in (4, 11, 12, 13, 22))}
)

PREFIX = "tls "
PROTECTION = "tls protection"
"""Has no bytes. Each described record holds it, so that even a constant record is encrypted."""
IN_CLEAR = "tls in clear"
"""Has no bytes. The record is sent without protection, whatever has been agreed."""
IF_REQUESTED = "tls if requested"
"""Has no bytes. The record is sent only if the server has asked for a certificate."""
RANDOM = "tls random"
GROUP = "tls group"
SHARE = "tls share"
COOKIE_EXTENSION = "tls cookie extension"
RENEGOTIATED = "tls renegotiated connection"
KEY_EXCHANGE = "tls key exchange"
REQUEST_CONTEXT = "tls request context"
SIGNATURE = "tls signature"
VERIFY_DATA = "tls verify data"


def handshake_name(kind: int, body: bytes) -> State:
    name = HANDSHAKES.get(kind, _UNKNOWN)
    return RETRY_REQUEST if name == SERVER_HELLO and body[2:34] == _RETRY_RANDOM else name


def record_name(kind: int, body: bytes) -> State:
    """The state of an unencrypted record that is not a handshake."""
    if kind == ALERT:
        return f"alert {_ALERTS.get(body[1], 'other')}" if len(body) == 2 else MALFORMED
    names = {CHANGE_CIPHER_SPEC: CIPHER_CHANGE, APPLICATION_DATA: ENCRYPTED, HEARTBEAT: "heartbeat"}
    return names.get(kind, MALFORMED)


def ends_flight(state: State) -> bool:
    return state not in _WITHIN_FLIGHT


def accepts(state: State) -> bool:
    return state == "alert close_notify" or not state.startswith(("alert", MALFORMED, _UNKNOWN))
