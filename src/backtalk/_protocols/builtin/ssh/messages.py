"""SSH's messages (RFC 4252 to RFC 4254, and OpenSSH's PROTOCOL), and the built-in conversations."""

from collections.abc import Iterable

from backtalk._protocols.builtin.ssh import ciphers, keys, names, sftp_messages
from backtalk._protocols.builtin.ssh.commands import HARMLESS_COMMANDS, HARMLESS_LINES
from backtalk._protocols.builtin.ssh.fields import (
    CHANNEL,
    Part,
    bytes_of,
    flag,
    keyword,
    live,
    message,
    nested,
    number,
    text,
)
from backtalk._protocols.describe.builders import string
from backtalk._protocols.describe.derived import supplied
from backtalk._protocols.describe.description import Description, path
from backtalk._protocols.describe.request import Request
from backtalk._protocols.tls_client.samples import P256_POINT

# The transport layer

_HOST_KEYS = (
    b"ssh-ed25519",
    b"rsa-sha2-512",
    b"rsa-sha2-256",
    *(b"ecdsa-sha2-nistp%d" % bits for bits in (256, 384, 521)),
    b"ssh-rsa",
)
_STRICT = b",ext-info-c,kex-strict-c-v00@openssh.com"


def _names(name: str, first: bytes, known: Iterable[bytes], *others: bytes) -> Part:
    """The rest follow the first, so that any server finds one that it has."""
    return text(name, b",".join(dict.fromkeys((first, *known))), *known, *others)


def _kexinit(name: str, methods: Part, host_key: bytes, cipher: bytes, mac: bytes) -> Request:
    def both_ways(way: str) -> tuple[Part, ...]:
        return (
            _names(f"ciphers {way}", cipher, ciphers.CIPHERS, b"aes128-cbc", b"3des-cbc", b"none"),
            _names(f"macs {way}", mac, ciphers.MACS, b"umac-64@openssh.com", b"hmac-md5"),
            text(f"compression {way}", "none", "zlib@openssh.com", "zlib"),
            text(f"languages {way}", "", "en"),
        )

    return message(
        name,
        "KEXINIT",
        string(bytes(range(16)), name="cookie", size=16),
        methods,
        _names("host keys", host_key, _HOST_KEYS),
        *zip(both_ways("out"), both_ways("in"), strict=True),
        flag("guess follows", False),
        number("reserved", 0),
        weight=0.5,
    )


def _methods(first: bytes, extensions: bytes = b"") -> Part:
    offer = b",".join(dict.fromkeys((first, *keys.METHODS))) + extensions
    return text("methods", offer, *keys.METHODS, b"sntrup761x25519-sha512@openssh.com")


_VERSION = string("2.0", name="version", choices=("1.99", "1.5"))
_SOFTWARE = string("backtalk", name="software", choices=("OpenSSH_7.4", "OpenSSH_3.1 a comment"))
_BANNER = Request("BANNER", "SSH-", _VERSION, "-", _SOFTWARE, "\r\n", weight=0.2)
_CURVE, _SHA256 = b"curve25519-sha256", b"hmac-sha2-256"
_ED25519, _RSA, _CTR = keys.KEY_TYPE, b"rsa-sha2-256", b"aes128-ctr"
_KEXINIT = _kexinit(
    "KEXINIT", _methods(_CURVE, _STRICT), _ED25519, b"aes128-gcm@openssh.com", _SHA256
)
_KEXINIT_CTR = _kexinit("KEXINIT_CTR", _methods(_CURVE), _RSA, _CTR, _SHA256)
_KEXINIT_ETM = _kexinit(
    "KEXINIT_ETM",
    _methods(b"ecdh-sha2-nistp256"),
    b"ecdsa-sha2-nistp256",
    b"aes256-ctr",
    b"hmac-sha2-512-etm@openssh.com",
)
_KEXINIT_CHACHA = _kexinit(
    "KEXINIT_CHACHA", _methods(_CURVE, _STRICT), _ED25519, b"chacha20-poly1305@openssh.com", _SHA256
)
_KEXINIT_DH, _KEXINIT_GEX = (
    _kexinit(name, _methods(b"diffie-hellman-%b-sha256" % group), _ED25519, _CTR, _SHA256)
    for name, group in (("KEXINIT_DH", b"group14"), ("KEXINIT_GEX", b"group-exchange"))
)
_OWN_VALUE = live("public value", names.PUBLIC_VALUE, keys.public_value(_CURVE))
_NEWKEYS = message("NEWKEYS", "NEWKEYS", weight=0.3)
_EXCHANGE = message("KEXDH_INIT", "KEXDH_INIT", _OWN_VALUE, weight=0.3), _NEWKEYS
# Any large number below the modulus is a public value, for a client that never needs the secret.
_DH_VALUE = text("public value", bytes(range(1, 256)))
_GROUP_BITS = number("least", 2048), number("wanted", 2048), number("most", 8192)
_IGNORE = message("IGNORE", "IGNORE", text("data", "ignored"))
_DEBUG = message("DEBUG", "DEBUG", flag("shown", True), text("text", "a remark"), text("language"))
_DISCONNECT = message(
    "DISCONNECT", "DISCONNECT", number("reason", 11), text("text", "goodbye"), text("language")
)
_EXTENSION = text("name", "no-flow-control", "server-sig-algs", "elevation"), text("value", "p")

# Logging in

_SERVICE = message("SERVICE", "SERVICE_REQUEST", text("service", "ssh-userauth", "ssh-connection"))
_PASSWORD = live("password", names.PASSWORD, "secret")
_UNLESS_LOGGED_IN = supplied(names.UNLESS_LOGGED_IN, name="unless logged in", fuzzable=False)


def _login(name: str, method: str, *parts: Part) -> Request:
    user, service = live("user", names.USER, "tester"), text("service", "ssh-connection")
    return message(name, "USERAUTH_REQUEST", user, service, keyword("method", method), parts)


def _key(kind: bytes, *parts: Part, algorithm: bytes = b"") -> Part:
    return (
        text("algorithm", algorithm or kind, *_HOST_KEYS),
        nested("key", text("key type", kind, *_HOST_KEYS), parts),
    )


def _query(name: str, key: Part) -> Request:
    """Asks whether a key would do, so the server parses it without any signature."""
    return _login(name, "publickey", flag("is signed", False), key)


def _certificate() -> Part:
    """For the client's key, and signed by it."""
    kind = b"ssh-ed25519-cert-v01@openssh.com"
    fields = (
        (text("nonce", bytes(range(32))), _POINT, number("serial", 1, bits=64)),
        (number("role", 1, 2), text("id", "backtalk")),
        nested("principals", text("principal", "tester")),
        (number("valid after", 0, bits=64), number("valid before", -1, bits=64)),
        nested("options", text("option", "source-address"), nested("value", text("hosts", "::/0"))),
        nested("extensions", text("extension", "permit-pty"), text("extension value")),
        (text("reserved"), text("issuer", keys.USER_KEY)),
    )
    signature = keys.signature(bytes_of(text("key type", kind), fields))
    return _key(kind, fields, text("issuer's signature", signature))


_POINT = text("point", keys.USER_POINT)
_OWN_KEY = _key(_ED25519, _POINT)
_SIGNATURE = live("signature", names.SIGNATURE, keys.signature(b""))
_BY_KEY = _login(
    "LOGIN_KEY", "publickey", flag("is signed", True), _OWN_KEY, _SIGNATURE, _UNLESS_LOGGED_IN
)
_BY_PASSWORD = _login(
    "LOGIN_PASSWORD", "password", flag("changes", False), _PASSWORD, _UNLESS_LOGGED_IN
)
_NONE = _login("LOGIN_NONE", "none")
_INTERACTIVE = _login(
    "LOGIN_INTERACTIVE", "keyboard-interactive", text("language"), text("submethods", "", "pam")
)
_ECDSA_FIELDS = text("curve", "nistp256", "nistp384"), text("point", P256_POINT)
_MODULUS = text("modulus", b"\0" + bytes(range(255, -1, -1))[:-1] + b"\1")
_QUERIES = (
    _query("QUERY_RSA", _key(b"ssh-rsa", text("exponent", b"\1\0\1"), _MODULUS, algorithm=_RSA)),
    _query("QUERY_ECDSA", _key(b"ecdsa-sha2-nistp256", _ECDSA_FIELDS)),
    _query("QUERY_CERTIFICATE", _certificate()),
    _query("QUERY_KEY", _OWN_KEY),
)
_APPLICATION = text("application", "ssh:")
_CLIENT_HOST = text("host", "localhost."), text("local user", "tester")
_OTHER_LOGINS = (
    _query("QUERY_SK_ED25519", _key(b"sk-ssh-ed25519@openssh.com", _POINT, _APPLICATION)),
    _query(
        "QUERY_SK_ECDSA", _key(b"sk-ecdsa-sha2-nistp256@openssh.com", _ECDSA_FIELDS, _APPLICATION)
    ),
    _login(
        "LOGIN_HOST_BOUND",
        "publickey-hostbound-v00@openssh.com",
        (flag("is signed", True), _OWN_KEY, live("host key", names.HOST_KEY, keys.USER_KEY)),
        _SIGNATURE,
    ),
    _login("LOGIN_HOST_BASED", "hostbased", _OWN_KEY, _CLIENT_HOST, _SIGNATURE),
    _login(
        "CHANGE_PASSWORD",
        "password",
        flag("changes", True),
        _PASSWORD,
        live("new", names.PASSWORD, "secret"),
    ),
    _login(
        "LOGIN_GSSAPI",
        "gssapi-with-mic",
        number("count", 1),
        text("mechanism", b"\6\x09\x2a\x86\x48\x86\xf7\x12\1\2\2"),
    ),
)

# Channels

_OWN_CHANNEL = (
    supplied(names.NEW_CHANNEL, bytes(4), name="own channel"),
    number("window", 1 << 18, 0, 1),
    number("packet size", 1 << 15, 0, 1),
)


def _open(name: str, kind: str, *parts: Part) -> Request:
    return message(name, "CHANNEL_OPEN", keyword("type", kind), _OWN_CHANNEL, parts)


def _request(name: str, kind: str, *parts: Part, wants_reply: bool = True) -> Request:
    head = CHANNEL, keyword("type", kind), flag("wants reply", wants_reply)
    return message(name, "CHANNEL_REQUEST", head, parts)


def _global(name: str, kind: str, *parts: Part) -> Request:
    return message(name, "GLOBAL_REQUEST", keyword("type", kind), flag("wants reply", True), parts)


_SESSION = _open("SESSION", "session")
_SIZE = tuple(map(number, ("columns", "rows", "width", "height"), (80, 24, 640, 480)))
_MODES = nested(
    "modes",
    *(
        (number(f"{name} code", code, *range(160), bits=8), number(name, value))
        for name, code, value in (("erase", 3, 127), ("echo", 53, 1), ("speed", 129, 38400))
    ),
    number("end", 0, bits=8),
)
_PTY = _request("PTY", "pty-req", text("terminal", "vt100"), _SIZE, _MODES)
_EXEC = _request("EXEC", "exec", text("command", *HARMLESS_COMMANDS))
_SHELL = _request("SHELL", "shell")
_SFTP = _request("SFTP", "subsystem", text("subsystem", "sftp", "netconf"))
_DATA = message("DATA", "CHANNEL_DATA", CHANNEL, text("data", *HARMLESS_LINES))
_EOF, _CLOSE = (message(name, f"CHANNEL_{name}", CHANNEL) for name in ("EOF", "CLOSE"))
_ADDRESS = text("host", "127.0.0.1", "localhost", "::1", ""), number("port", 20022, 0, 22)
_ORIGIN = text("origin", "127.0.0.1"), number("origin port", 20023)
_SOCKET = text("socket", "/tmp/backtalk-test.sock")
_DIRECT = _open("DIRECT", "direct-tcpip", _ADDRESS, _ORIGIN)
_OFFERED = supplied(names.OFFERED_CHANNEL, bytes(4), name="channel")
_CONFIRM = message("CONFIRM", "CHANNEL_OPEN_CONFIRMATION", _OFFERED, _OWN_CHANNEL)
_LISTEN_ON_SOCKET = _global("LISTEN_ON_SOCKET", "streamlocal-forward@openssh.com", _SOCKET)
_X11_COOKIE = text("protocol", "MIT-MAGIC-COOKIE-1"), text("cookie", "0" * 32)


def _start(kexinit: Request) -> tuple[Request, ...]:
    return _BANNER, kexinit, *_EXCHANGE, _SERVICE


# Whichever of the two the server accepts first, the other is not sent.
_LOGIN = _BY_KEY, _BY_PASSWORD
_LOGGED_IN = *_start(_KEXINIT), *_LOGIN
CONVERSATIONS = (
    (
        *(*_LOGGED_IN, _SESSION),
        _request("ENV", "env", text("name", "LANG", "LC_ALL", "TERM"), text("value", "C")),
        *(_EXEC, _DATA, _EOF, _CLOSE, _DISCONNECT),
    ),
    (
        *(*_start(_KEXINIT_CTR), _NONE, _BY_PASSWORD, _BY_KEY, _SESSION, _PTY, _SHELL),
        _request("RESIZE", "window-change", _SIZE, wants_reply=False),
        _DATA,
    ),
    *((*_LOGGED_IN, _SESSION, _SFTP, *each, _EOF) for each in sftp_messages.SESSIONS),
    (
        *(*_LOGGED_IN, _global("LISTEN", "tcpip-forward", _ADDRESS)),
        *(_DIRECT, _CONFIRM, _DATA, _EOF, _CLOSE),
        _global("STOP_LISTENING", "cancel-tcpip-forward", _ADDRESS),
    ),
    (
        *(*_start(_KEXINIT_CHACHA), *_QUERIES, *_LOGIN, _SESSION),
        *(_KEXINIT_ETM, *_EXCHANGE, _IGNORE, _DEBUG, _EXEC),
        _request("SIGNAL", "signal", text("signal", "TERM", "INT", "HUP"), wants_reply=False),
    ),
    # The client cannot finish this exchange.
    (_BANNER, _KEXINIT_DH, message("DH_INIT", "KEXDH_INIT", _DH_VALUE, weight=0.2), _NEWKEYS),
)
_DETOURS = (
    *sftp_messages.DETOURS,
    *((_SERVICE, each) for each in _OTHER_LOGINS),
    (
        _SERVICE,
        _INTERACTIVE,
        message("ANSWER", "USERAUTH_INFO_RESPONSE", number("count", 1), _PASSWORD),
    ),
    (
        *(_BANNER, _KEXINIT_GEX),
        message("GEX_REQUEST", "KEX_DH_GEX_REQUEST", _GROUP_BITS, weight=0.2),
        message("GEX_INIT", "KEX_DH_GEX_INIT", _DH_VALUE, weight=0.2),
    ),
    (_NEWKEYS, message("EXT_INFO", "EXT_INFO", number("count", 1), _EXTENSION)),
    (_NEWKEYS, message("UNIMPLEMENTED", "UNIMPLEMENTED", number("packet number", 0))),
    (_BY_PASSWORD, _global("KEEPALIVE", "keepalive@openssh.com")),
    (_BY_PASSWORD, _global("NO_MORE_SESSIONS", "no-more-sessions@openssh.com")),
    (
        _BY_PASSWORD,
        _global(
            "PROVE", "hostkeys-prove-00@openssh.com", live("key", names.HOST_KEY, keys.USER_KEY)
        ),
    ),
    (_BY_PASSWORD, message("REQUEST_SUCCESS", "REQUEST_SUCCESS")),
    (_BY_PASSWORD, _open("TUNNEL", "tun@openssh.com", number("mode", 1, 2), number("unit", 0))),
    (
        *(_BY_PASSWORD, _LISTEN_ON_SOCKET),
        _open("DIRECT_TO_SOCKET", "direct-streamlocal@openssh.com", _SOCKET, _ORIGIN),
        _CONFIRM,
    ),
    (_LISTEN_ON_SOCKET, _global("CLOSE_SOCKET", "cancel-streamlocal-forward@openssh.com", _SOCKET)),
    (
        _DIRECT,
        message(
            "REFUSE",
            "CHANNEL_OPEN_FAILURE",
            _OFFERED,
            number("reason", 2),
            text("text"),
            text("language"),
        ),
    ),
    (_SESSION, _request("X11", "x11-req", flag("once", False), _X11_COOKIE, number("screen", 0))),
    (_SESSION, _request("AGENT", "auth-agent-req@openssh.com")),
    (_SHELL, _request("BREAK", "break", number("milliseconds", 0))),
    (_EXEC, _request("END_OF_WRITING", "eow@openssh.com", wants_reply=False)),
    (_EXEC, message("WINDOW", "CHANNEL_WINDOW_ADJUST", CHANNEL, number("bytes", 4096))),
    (
        _EXEC,
        message("STDERR", "CHANNEL_EXTENDED_DATA", CHANNEL, number("type", 1), text("data", "a")),
    ),
    (_EXEC, message("CHANNEL_SUCCESS", "CHANNEL_SUCCESS", CHANNEL)),
)
DESCRIPTION = Description(
    [request for requests in (*CONVERSATIONS, *_DETOURS) for request in requests],
    [
        *(edge for conversation in CONVERSATIONS for edge in path(*conversation)),
        *(edge for detour in _DETOURS for edge in path(*detour)[1:]),
    ],
)
