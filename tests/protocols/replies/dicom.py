from struct import pack

from backtalk._protocols.wire.binary import vector


def pdu(kind, body):
    return bytes([kind, 0]) + vector(4, body)


def accept(*results):
    contexts = (b"\x21\0" + vector(2, bytes([1, 0, each, 0]), b"\x40\0\0\0011") for each in results)
    return pdu(2, b"\0\1" + bytes(66) + b"".join(contexts))


def command(field, status, data_set_type=0x101):
    numbers = {0x100: field, 0x800: data_set_type, 0x900: status}
    return b"".join(pack("<HHIH", 0, element, 2, value) for element, value in numbers.items())


def fragment(flags, data):
    return vector(4, bytes([1, flags]), data)


REPLIES = [
    accept(3, 0),
    pdu(4, fragment(3, command(0x8030, 0))),
    pdu(4, fragment(3, command(0x8020, 0xFF00, 1)) + fragment(2, b"\x08\0\x52\0\0\0\0\0")),
    pdu(4, fragment(1, command(0x8001, 0xA700)[:14])),
    pdu(4, fragment(3, command(0x8001, 0xA700)[14:])),
    pdu(3, b"\0\1\1\7"),
    pdu(6, bytes(4)),
    pdu(7, b"\0\0\2\2"),
]
