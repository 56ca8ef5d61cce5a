from backtalk._protocols.builtin.http2.frames import Frame
from backtalk._protocols.builtin.http2.headers import literal

_CALL = b"\x88" + literal(b"content-type", b"application/grpc")
REPLIES = [
    b"".join(Frame(*frame).encode() for frame in frames)
    for frames in (
        [(4, 0, 0, b"\0\1\0\0\0\x40\0\3\0\0\0\x80"), (8, 0, 0, b"\x7f\xff\0\0"), (4, 1, 0, b"")],
        [(1, 4, 1, b"\x88\x76\x84\xaa\x63\x55\xe7"), (0, 1, 1, b"hello")],
        [(1, 9, 3, b"\2\x8d\0\0"), (9, 4, 3, b"\x5c\1" + b"0")],
        [
            (1, 4, 1, _CALL),
            (0, 0, 1, b"\0\0\0\0\2\x08\1"),
            (1, 5, 1, literal(b"grpc-status", b"5")),
        ],
        [(5, 4, 1, b"\0\0\0\2\x82\x84"), (6, 0, 0, bytes(8)), (6, 1, 0, bytes(8))],
        [(3, 0, 1, b"\0\0\0\1")],
        [(7, 0, 0, b"\0\0\0\1\0\0\0\x09why")],
    )
]
