"""Commands that ask a server to fail. If it obeys, that is no bug, so they are never sent."""

import re

# They end or crash the server, hold up all its clients, load code, or dial another host.
_NEVER = frozenset(
    {b"SHUTDOWN", b"DEBUG", b"REPLICAOF", b"SLAVEOF", b"FAILOVER", b"MIGRATE", b"PFSELFTEST"}
)
_SUBCOMMANDS = frozenset(
    {(b"CLIENT", b"PAUSE"), (b"MODULE", b"LOAD"), (b"MODULE", b"LOADEX"), (b"CLUSTER", b"MEET")}
)
# These settings turn later clients away, or have the server abort on purpose.
_LOCKS_OUT = re.compile(
    rb"REQUIREPASS|(TLS-)?PORT|BIND|MAXCLIENTS|MAXMEMORY(-CLIENTS)?|PROTECTED-MODE"
    rb"|MIN-(REPLICAS|SLAVES)-TO-WRITE|WATCHDOG-PERIOD"
)
# A negative count allows repeats, so the reply is as long as the client asks.
_SAMPLING = frozenset({b"SRANDMEMBER", b"HRANDFIELD", b"ZRANDMEMBER"})
_HUGE_COUNT = re.compile(rb"-\d{6,19}")
# A string is padded up to the offset. Larger offsets are refused, and so are worth sending.
_PADDING = frozenset({b"SETRANGE", b"SETBIT", b"BITFIELD"})
_HUGE_OFFSET = re.compile(rb"#?\d{7,10}")


def is_withheld(words: list[bytes]) -> bool:
    """The words are in capitals, and there is at least one."""
    name, arguments = words[0], words[1:]
    if name in _SAMPLING:
        return any(map(_HUGE_COUNT.fullmatch, arguments[1:2]))
    if name in _PADDING:
        # Each of BITFIELD's offsets follows a type, such as u8.
        offsets = [b for a, b in zip(words, arguments, strict=False) if a.startswith((b"U", b"I"))]
        return any(map(_HUGE_OFFSET.fullmatch, offsets if name == b"BITFIELD" else arguments[1:2]))
    match words:
        case [b"CONFIG", b"SET", *settings]:
            return any(map(_LOCKS_OUT.fullmatch, settings[::2]))
        case [b"ACL", b"SETUSER", b"DEFAULT", *_]:
            return True
    return name in _NEVER or tuple(words[:2]) in _SUBCOMMANDS
