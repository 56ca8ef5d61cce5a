"""Answering PostgreSQL's challenges: MD5, and SCRAM-SHA-256 (RFC 5802 and 7677).

This is copied into reproducers, so it may import only the standard library.
"""

import base64
import contextlib
import functools
import hashlib
import hmac
import re
import stringprep
import unicodedata

SCRAM_FIRST = re.compile(rb"p.{4}[\w-]+\0.{4}[^,]*,[^,]*,(.*)", re.S)
SCRAM_CHALLENGE = re.compile(
    rb"R.{4}\0\0\0\x0b(r=([^,]{1,500}),s=((?:[\w+/]{4}|[\w+/]{2,3}==?){1,99}),i=([1-9]\d{0,6}))\Z",
    re.S,
)
SCRAM_FINAL = re.compile(rb"p.{4}c=[^,]*,r=([^,]*).*,p=([^,]*)", re.S)
MD5_CHALLENGE = re.compile(rb"R\0\0\0\x0c\0\0\0\x05(.{4})", re.S)
MD5_ANSWER = re.compile(rb"p.{4}(md5[0-9a-f]{32})\0", re.S)
STARTUP_USER = re.compile(rb"\0...\0\x03..(?:[^\0]+\0[^\0]*\0)*?user\0([^\0]*)", re.S)


def md5_answer(user: bytes, password: bytes, salt: bytes) -> bytes:
    stored = hashlib.md5(password + user).hexdigest().encode()
    return b"md5" + hashlib.md5(stored + salt).hexdigest().encode()


def scram_proof(password: bytes, first: bytes, challenge: re.Match[bytes], final: bytes) -> bytes:
    """`first` and `final` are the client's two messages, without their header and proof."""
    key = _client_key(password, challenge[3], int(challenge[4]))
    said = b",".join([first, challenge[1], final])
    signature = hmac.digest(hashlib.sha256(key).digest(), said, "sha256")
    return base64.b64encode(bytes(byte ^ signature[n] for n, byte in enumerate(key)))


@functools.lru_cache(maxsize=16)
def _client_key(password: bytes, salt: bytes, rounds: int) -> bytes:
    """Slow by design, and the same in every login to one account."""
    with contextlib.suppress(ValueError):
        salt = base64.b64decode(salt)
    salted = hashlib.pbkdf2_hmac("sha256", _prepared(password), salt, rounds)
    return hmac.digest(salted, b"Client Key", "sha256")


def _prepared(password: bytes) -> bytes:
    """SASLprep (RFC 4013). PostgreSQL takes a password that this refuses as it is."""
    text = password.decode(errors="replace")
    kept = (" " if stringprep.in_table_c12(c) else c for c in text if not stringprep.in_table_b1(c))
    text = unicodedata.normalize("NFKC", "".join(kept))
    tables = "a1", "c21_c22", "c3", "c4", "c5", "c6", "c7", "c8", "c9"
    is_refused = any(getattr(stringprep, f"in_table_{name}")(c) for name in tables for c in text)
    if any(map(stringprep.in_table_d1, text)):  # it runs from right to left
        is_refused |= any(map(stringprep.in_table_d2, text))
        is_refused |= not all(map(stringprep.in_table_d1, text[0] + text[-1]))
    return password if is_refused or not text else text.encode()


def answer(request: bytes, previous: bytes, reply: bytes, password: bytes) -> bytes:
    """The request, with its answer to the previous request's reply. Empty if it answers none."""
    if MD5_ANSWER.fullmatch(request) and (salt := MD5_CHALLENGE.search(reply)):
        user = STARTUP_USER.match(previous)
        return request[:5] + md5_answer(user[1] if user else b"", password, salt[1]) + b"\0"
    final, challenge = SCRAM_FINAL.fullmatch(request), SCRAM_CHALLENGE.search(reply)
    if not (final and challenge and (first := SCRAM_FIRST.fullmatch(previous))):
        return b""
    body = request[5 : final.start(1)] + challenge[2] + request[final.end(1) : final.start(2) - 3]
    body += b",p=" + scram_proof(password, first[1], challenge, body)
    return b"p" + (len(body) + 4).to_bytes(4, "big") + body
