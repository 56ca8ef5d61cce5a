from backtalk._protocols.wire.binary import vector


def record(kind, body, epoch=0):
    return bytes([kind, 0xFE, 0xFD, 0, epoch]) + bytes(6) + vector(2, body)


def fragment(kind, body=b"", start=0, end=None):
    header = bytes([kind]) + len(body).to_bytes(3) + b"\0\1" + start.to_bytes(3)
    return header + vector(3, body[start:end])


def verify_request(cookie):
    return record(22, fragment(3, b"\xfe\xff" + vector(1, cookie)))


REPLIES = [
    verify_request(b"cookie"),
    record(22, fragment(2, bytes(38))) + record(22, fragment(11, bytes(90), end=50)),
    record(22, fragment(11, bytes(90), start=50) + fragment(14)),
    record(20, b"\1") + record(22, bytes(40), epoch=1),
    record(21, b"\2\x28"),
]
