from hashlib import sha256

from backtalk._protocols.wire.binary import vector


def record(kind, body):
    return bytes([kind, 3, 3]) + vector(2, body)


def message(kind, body=b""):
    return bytes([kind]) + vector(3, body)


def server_hello(random=bytes(32), extensions=b""):
    return message(2, b"\3\3" + random + b"\0\x13\1\0" + vector(2, extensions))


def retry_request(cookie):
    extension = b"\0\x2c" + vector(2, vector(2, cookie))
    return record(22, server_hello(sha256(b"HelloRetryRequest").digest(), extension))


CHANGE_CIPHER = record(20, b"\1")
REPLIES = [
    record(22, server_hello() + message(11, bytes(90)) + message(14)),
    record(22, message(12, bytes(40))[:10]) + record(22, message(12, bytes(40))[10:]),
    retry_request(b"cookie"),
    CHANGE_CIPHER + record(22, bytes(40)),
    record(23, bytes(20)),
    record(21, b"\2\x28"),
]
