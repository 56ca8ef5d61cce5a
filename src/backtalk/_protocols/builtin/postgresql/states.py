"""The states of PostgreSQL's replies."""

import re

from backtalk._model.outcome import State
from backtalk._protocols.wire.binary import number_at
from backtalk._protocols.wire.packets import MALFORMED

OK, CLEARTEXT = "AuthenticationOk", "AuthenticationCleartextPassword"
MD5, SASL = "AuthenticationMD5Password", "AuthenticationSASL"
SASL_CONTINUE = "AuthenticationSASLContinue"
READY, COPY_IN, COPY_BOTH = "ReadyForQuery", "CopyInResponse", "CopyBothResponse"
ENCRYPTION_ACCEPTED, ENCRYPTION_DECLINED = "encryption accepted", "encryption declined"
ERRORS = "ERROR", "FATAL", "PANIC"
# fmt: off
CHALLENGES = {
    2: "AuthenticationKerberosV5", 3: CLEARTEXT, 5: MD5, 7: "AuthenticationGSS",
    8: "AuthenticationGSSContinue", 9: "AuthenticationSSPI", 10: SASL, 11: SASL_CONTINUE,
}
_AUTHENTICATION = {0: OK, 12: "AuthenticationSASLFinal", **CHALLENGES}
_REPLIES = {
    b"K": "BackendKeyData", b"2": "BindComplete", b"3": "CloseComplete", b"C": "CommandComplete",
    b"d": "CopyData", b"c": "CopyDone", b"G": COPY_IN, b"H": "CopyOutResponse", b"W": COPY_BOTH,
    b"D": "DataRow", b"I": "EmptyQueryResponse", b"V": "FunctionCallResponse",
    b"v": "NegotiateProtocolVersion", b"n": "NoData", b"N": "NoticeResponse",
    b"A": "NotificationResponse", b"t": "ParameterDescription", b"S": "ParameterStatus",
    b"1": "ParseComplete", b"s": "PortalSuspended", b"T": "RowDescription",
}
# By SQLSTATE, or else by its class. There are hundreds of codes, and a function may raise any.
_CONDITIONS = {
    "42601": "syntax error", "42501": "insufficient privilege", "25P02": "transaction has failed",
    "28P01": "invalid password", "57014": "query canceled", "08": "protocol violation",
    "0A": "feature not supported", "22": "data exception", "23": "constraint violation",
    "25": "invalid transaction state", "26": "invalid statement name",
    "28": "invalid authorization", "34": "invalid cursor name", "3D": "invalid database name",
    "40": "transaction rollback", "42": "invalid name or type", "53": "insufficient resources",
    "54": "program limit exceeded", "55": "object not in required state",
    "57": "operator intervention", "58": "system error", "P0": "PL/pgSQL error",
    "XX": "internal error",
}
# fmt: on
_TRANSACTION = {b"I": "idle", b"T": "in transaction", b"E": "failed"}
_FIELD = re.compile(rb"([^\0])([^\0]*)\0")
REPEATED = frozenset({"DataRow", "CopyData", "ParameterStatus", "NoticeResponse"})
"""A run of these is one state."""


def state_of(reply: bytes) -> State:
    kind, body = reply[:1], reply[5:]
    if kind == b"R" and len(body) >= 4:
        return _AUTHENTICATION.get(number_at(body, 0, 4), MALFORMED)
    if kind == b"Z" and body in _TRANSACTION:
        return f"{READY} {_TRANSACTION[body]}"
    if kind != b"E":
        return _REPLIES.get(kind, MALFORMED)
    fields = {name: value.decode("latin-1") for name, value in _FIELD.findall(body)}
    severity, code = fields.get(b"V") or fields.get(b"S"), fields.get(b"C", "")
    condition = _CONDITIONS.get(code) or _CONDITIONS.get(code[:2], "other")
    return f"{severity if severity in ERRORS else ERRORS[0]} {condition}"
