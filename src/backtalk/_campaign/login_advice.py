"""What to do about a seed that is refused at its login. A password helps only some."""

import re

from backtalk._model.outcome import Outcome
from backtalk._model.protocol import Protocol

_SENT = re.compile(
    rb"\A(?:AUTH|\S+ AUTHENTICATE) +((?:CRAM|DIGEST|SCRAM|GS2|GSS)[\w-]{1,20}|NTLM|OTP)\b"
    rb"|\A(APOP) |^(?:Proxy-)?Authorization: *(Digest|NTLM|Negotiate)\b"
    rb"|\A\x10.*\x15\0.(SCRAM-SHA-\d{1,3})"  # MQTT's authentication method
    rb"|\Ap.{4}(SCRAM-SHA-256-PLUS)\0",
    re.I | re.M | re.S,
)
_OFFERED = re.compile(rb"^(?:WWW|Proxy)-Authenticate: *(\w{1,20})", re.I | re.M)
_BY_STATE = {
    "AuthenticationSASL": "SCRAM",
    "AuthenticationMD5Password": "MD5",
    "AuthenticationGSS": "GSSAPI",
    "AuthenticationSSPI": "SSPI",
}
_SPELLINGS = {"DIGEST": "Digest", "NEGOTIATE": "Negotiate"}
_ANSWERED = frozenset({"Digest", "CRAM-MD5", "APOP", "SCRAM", "MD5"})
_ALWAYS_LIVE = frozenset({"ssh", "postgresql"})
"""These protocols take the account from --login, whatever the method."""

_OTHER_SEEDS = (
    "Give -i seeds with a name and password that the server accepts, or add that account."
)
_OTHER_LOGIN = "See that --login names an account and a password that the server accepts."
_GIVE_LOGIN = "Give --login USER:PASSWORD."


def advice_for(protocol: Protocol, outcome: Outcome) -> str:
    challenge = _challenge_in(outcome)
    if not challenge:
        if protocol.name not in _ALWAYS_LIVE:
            return _OTHER_SEEDS
        return _OTHER_LOGIN if protocol.login else _GIVE_LOGIN
    if not (protocol.uses_login and challenge in _ANSWERED):
        return (
            f"backtalk cannot answer a challenge of {challenge} in {protocol.name}, so no password"
            " helps. Have the server allow another kind of login, and record a seed with that."
        )
    if protocol.login:
        return _OTHER_LOGIN
    return f"The {challenge} challenge is new each time, so no recorded answer fits. {_GIVE_LOGIN}"


def _challenge_in(outcome: Outcome) -> str:
    """The last method with a challenge that the client tried, or else one that it must try."""
    for step in reversed(outcome.exchanges):
        if tried := _SENT.search(step.sent):
            return _spelt(tried[tried.lastindex or 0])
    offered = {_spelt(e) for step in outcome.exchanges for e in _OFFERED.findall(step.received)}
    if offered and offered <= {"Digest", "NTLM", "Negotiate"}:
        return min(offered)  # Digest, if it is among them
    return next((_BY_STATE[state] for state in outcome.path if state in _BY_STATE), "")


def _spelt(name: bytes) -> str:
    return _SPELLINGS.get(name.decode().upper(), name.decode().upper())
