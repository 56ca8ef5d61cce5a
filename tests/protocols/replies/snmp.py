from backtalk._protocols.wire.ber import encode, integer, oid

ENGINE_ID = b"\x80\0\x1f\x88\4" + b"live engine" * 2


def pdu(tag=0xA2, status=0, name="1.3.6.1.2.1.1.5.0", value=b"\4\4host"):
    bindings = encode(0x30, encode(0x30, oid(name), value))
    return encode(tag, integer(1), integer(status), integer(0), bindings)


def v2c(pdu):
    return encode(0x30, integer(1), b"\4\6public", pdu)


def v3(pdu, flags=0):
    header = encode(0x30, integer(1), integer(1500), bytes([4, 1, flags]), integer(3))
    security = encode(0x30, encode(4, ENGINE_ID), integer(7), integer(70_000), b"\4\0" * 3)
    scoped = encode(4 if flags & 2 else 0x30, encode(4, ENGINE_ID), b"\4\0", pdu)
    return encode(0x30, integer(3), header, encode(4, security), scoped)


REPLIES = [
    v3(pdu(0xA8, name="1.3.6.1.6.3.15.1.1.4.0", value=b"\x41\1\1")),
    v2c(pdu()),
    v2c(pdu(status=2)),
    v2c(pdu(value=encode(4, bytes(300)))),
    v3(pdu(), flags=3),
]
