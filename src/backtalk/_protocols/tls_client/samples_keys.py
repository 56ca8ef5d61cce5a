"""Public keys that need no cryptography: the base point of each curve, whose private key is 1."""

X25519_POINT = (9).to_bytes(32, "little")
P256_POINT = bytes.fromhex(
    "04"
    "6b17d1f2e12c4247f8bce6e563a440f277037d812deb33a0f4a13945d898c296"
    "4fe342e2fe1a7f9b8ee7eb4a7c0f9e162bce33576b315ececbb6406837bf51f5"
)
