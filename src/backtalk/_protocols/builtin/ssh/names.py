"""The names of SSH's numbers (RFC 4250), and of the values that the client fills in."""

from backtalk._model.outcome import State
from backtalk._protocols.wire.binary import numbered
from backtalk._protocols.wire.packets import MALFORMED

# Each message's name and fields: s for a string, 1 or 4 for that many bytes, and c for a cookie.
# Numbers 30 to 49 depend on the method of key exchange, so their names here are general.
# fmt: off
MESSAGES = {
    1: ("DISCONNECT", "4ss"), 2: ("IGNORE", "s"), 3: ("UNIMPLEMENTED", ""), 4: ("DEBUG", "1ss"),
    5: ("SERVICE_REQUEST", "s"), 6: ("SERVICE_ACCEPT", "s"), 7: ("EXT_INFO", "4ssssssss"),
    20: ("KEXINIT", "cssssssssss"), 21: ("NEWKEYS", ""), 30: ("KEXDH_INIT", "s"),
    31: ("KEXDH_REPLY", "sss"), 32: ("KEX_DH_GEX_INIT", "s"), 33: ("KEX_DH_GEX_REPLY", "sss"),
    34: ("KEX_DH_GEX_REQUEST", ""), 50: ("USERAUTH_REQUEST", "sss1ssss"),
    51: ("USERAUTH_FAILURE", "s"), 52: ("USERAUTH_SUCCESS", ""), 53: ("USERAUTH_BANNER", "ss"),
    60: ("USERAUTH_PK_OK", "ss"), 61: ("USERAUTH_INFO_RESPONSE", "4ssss"),
    80: ("GLOBAL_REQUEST", "s1s"), 81: ("REQUEST_SUCCESS", ""), 82: ("REQUEST_FAILURE", ""),
    90: ("CHANNEL_OPEN", "s444s4s"), 91: ("CHANNEL_OPEN_CONFIRMATION", ""),
    92: ("CHANNEL_OPEN_FAILURE", "44ss"), 93: ("CHANNEL_WINDOW_ADJUST", ""),
    94: ("CHANNEL_DATA", "4s"), 95: ("CHANNEL_EXTENDED_DATA", "44s"), 96: ("CHANNEL_EOF", ""),
    97: ("CHANNEL_CLOSE", ""), 98: ("CHANNEL_REQUEST", "4s1ss"), 99: ("CHANNEL_SUCCESS", ""),
    100: ("CHANNEL_FAILURE", ""),
}
# fmt: on
NUMBERS = {name: number for number, (name, _) in MESSAGES.items()}
NAMES_OF_60 = {
    b"password": "USERAUTH_PASSWD_CHANGEREQ",
    b"keyboard-interactive": "USERAUTH_INFO_REQUEST",
    b"gssapi-with-mic": "USERAUTH_GSSAPI_RESPONSE",
}
"""What that number means after a login by another method than a public key."""
DISCONNECT_REASONS = numbered(
    "host_not_allowed_to_connect, protocol_error, key_exchange_failed, reserved, mac_error, "
    "compression_error, service_not_available, protocol_version_not_supported, "
    "host_key_not_verifiable, connection_lost, by_application, too_many_connections, "
    "auth_cancelled_by_user, no_more_auth_methods_available, illegal_user_name",
    first=1,
)
OPEN_FAILURES = numbered(
    "administratively_prohibited, connect_failed, unknown_channel_type, resource_shortage", first=1
)
# fmt: off
CHANNEL_REQUESTS = (
    b"pty-req", b"x11-req", b"env", b"shell", b"exec", b"subsystem", b"window-change", b"xon-xoff",
    b"signal", b"exit-status", b"exit-signal", b"break", b"auth-agent-req@openssh.com",
    b"eow@openssh.com", b"keepalive@openssh.com",
)
# fmt: on

# Version 3 of SFTP, which is draft-ietf-secsh-filexfer-02.
SFTP_PACKETS = (
    numbered(
        "INIT, VERSION, OPEN, CLOSE, READ, WRITE, LSTAT, FSTAT, SETSTAT, FSETSTAT, OPENDIR, "
        "READDIR, REMOVE, MKDIR, RMDIR, REALPATH, STAT, RENAME, READLINK, SYMLINK",
        first=1,
    )
    | numbered("STATUS, HANDLE, DATA, NAME, ATTRS", first=101)
    | numbered("EXTENDED, EXTENDED_REPLY", first=200)
)
SFTP_STATUSES = numbered(
    "ok, eof, no_such_file, permission_denied, failure, bad_message, no_connection, "
    "connection_lost, op_unsupported"
)

BANNER, TEXT, UNKNOWN = "banner", "text", "unknown message"
_REFUSALS = ("DISCONNECT", "UNIMPLEMENTED", "USERAUTH_PASSWD_CHANGEREQ", TEXT, UNKNOWN, MALFORMED)

PADDING = "padding"
PUBLIC_VALUE, HOST_KEY, SIGNATURE = "ssh public value", "ssh host key", "ssh signature"
USER, PASSWORD = "ssh user", "ssh password"
CHANNEL, NEW_CHANNEL, HANDLE = "ssh channel", "ssh new channel", "sftp handle"
OFFERED_CHANNEL = "ssh offered channel"
UNLESS_LOGGED_IN = "ssh unless logged in"
"""Stands for no bytes. A message with it is not sent once a login has succeeded."""
STAND_IN = "ssh stand-in"
"""Stands for no bytes. A shell is kept from running a command in a message with it."""


def accepts(state: State) -> bool:
    if state.startswith("FXP_STATUS"):
        return state.endswith((" ok", " eof"))
    return not state.startswith(_REFUSALS) and "FAILURE" not in state
