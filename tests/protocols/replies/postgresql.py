def reply(kind, body):
    return kind + (len(body) + 4).to_bytes(4) + body


REPLIES = [
    reply(b"R", b"\0\0\0\x0aSCRAM-SHA-256\0\0"),
    reply(b"R", b"\0\0\0\x0br=abcdef,s=c2FsdA==,i=16"),
    reply(b"R", b"\0\0\0\5salt"),
    reply(b"R", bytes(4)) + reply(b"S", b"a\0b\0") * 2 + reply(b"Z", b"I"),
    reply(b"E", b"SFATAL\0VFATAL\0C28P01\0Mpassword authentication failed\0\0"),
    reply(b"D", b"\0\1\0\0\0\1x") * 3 + reply(b"C", b"SELECT 3\0"),
    reply(b"G", b"\0\0\0"),
    b"N",
]
