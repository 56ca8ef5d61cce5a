"""The client's own keys. They are fixed, so that cases repeat, and so they keep nothing secret."""

from datetime import datetime
from functools import cache, lru_cache
from hashlib import sha256

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa, x448, x25519
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from backtalk._protocols.tls_client.samples import P256, P384, P521, X448, X25519

SIGNATURE_SCHEME = 0x0403
"""ECDSA with P-256 and SHA-256."""


def fixed_bytes(purpose: str) -> bytes:
    return sha256(f"backtalk {purpose}".encode()).digest()


_X25519_KEY = x25519.X25519PrivateKey.from_private_bytes(fixed_bytes("X25519"))
_X448_KEY = x448.X448PrivateKey.from_private_bytes((fixed_bytes("X448") * 2)[:56])
_CURVES = {P256: ec.SECP256R1(), P384: ec.SECP384R1(), P521: ec.SECP521R1()}


@cache
def _key_on(group: int) -> ec.EllipticCurvePrivateKey:
    return ec.derive_private_key(int.from_bytes(fixed_bytes("P-256")[:31]), _CURVES[group])


_P256_KEY = _key_on(P256)


@lru_cache(maxsize=16)
def share(group: int) -> bytes:
    """Empty for a group that the client lacks."""
    if group in _CURVES:
        point = _key_on(group).public_key()
        return point.public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
    if group in (X25519, X448):
        return (_X25519_KEY if group == X25519 else _X448_KEY).public_key().public_bytes_raw()
    return b""


# A server whose randomness is fixed sends the same share in every case.
@lru_cache(maxsize=64)
def shared_secret(group: int, server_share: bytes) -> bytes:
    """Empty for a share that cannot be used."""
    try:
        if group == X25519:
            return _X25519_KEY.exchange(x25519.X25519PublicKey.from_public_bytes(server_share))
        if group == X448:
            return _X448_KEY.exchange(x448.X448PublicKey.from_public_bytes(server_share))
        point = ec.EllipticCurvePublicKey.from_encoded_point(_CURVES[group], server_share)
        return _key_on(group).exchange(ec.ECDH(), point)
    except (KeyError, ValueError):
        return b""


# The padding is random. The cache draws it only once, so that cases repeat.
@lru_cache(maxsize=64)
def encrypted_for(server_certificate: bytes, secret: bytes) -> bytes:
    """Empty if the certificate holds no RSA key."""
    try:
        key = x509.load_der_x509_certificate(server_certificate).public_key()
        return key.encrypt(secret, padding.PKCS1v15()) if isinstance(key, rsa.RSAPublicKey) else b""
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        return b""


@lru_cache(maxsize=16)
def signature(data: bytes) -> bytes:
    return _P256_KEY.sign(data, ec.ECDSA(hashes.SHA256(), deterministic_signing=True))


@cache
def certificate() -> bytes:
    """The client's self-signed certificate."""
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "backtalk")])
    validity = datetime(2000, 1, 1), datetime(2099, 1, 1)
    return (
        x509.CertificateBuilder(name, name, _P256_KEY.public_key(), 1, *validity)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(_P256_KEY, hashes.SHA256(), ecdsa_deterministic=True)
        .public_bytes(Encoding.DER)
    )
