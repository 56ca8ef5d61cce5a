from backtalk._protocols.wire.binary import vector

BANNER = b"SSH-2.0-server\r\n"


def packet(payload):
    padding = 4 + -(len(payload) + 9) % 8
    return vector(4, bytes([padding]), payload, bytes(padding))


REPLIES = [
    BANNER + packet(b"\x14" + bytes(61)),
    b"Welcome\r\n" + BANNER,
    BANNER + packet(b"\x15") + packet(b"\x14"),
    packet(b"\x1f" + vector(4, b"key") * 3),
    packet(b"\x15"),
    packet(b"\1\0\0\0\2" + bytes(8)),
    packet(b"\3\0\0\0\1"),
]
