"""A client of PostgreSQL: it logs in as the server asks, and knows when a reply is due."""

from backtalk._model.case import Message, Reference
from backtalk._model.credentials import Login
from backtalk._model.outcome import State
from backtalk._protocols.builtin.postgresql import login, states, wire
from backtalk._protocols.wire.packets import Reader, StreamDialogue

NOT_ASKED_LABEL = "(not asked for)"
"""Of a step of a login that the server has no use for. Nothing is sent."""

_KEPT_BYTES = 2048
_LOGIN_STEPS = frozenset({wire.SASL_FIRST, wire.SASL_NEXT, wire.PASSWORD})
_NEGOTIATIONS = frozenset({wire.SSL_REQUEST, wire.GSS_REQUEST})
_ONE_BYTE_REPLIES = {
    b"N": states.ENCRYPTION_DECLINED,
    **dict.fromkeys((b"S", b"G"), states.ENCRYPTION_ACCEPTED),
}
_EXTENDED = frozenset({"Parse", "Bind", "Describe", "Execute", "Close"})
_SIMPLE = frozenset({"Query", "FunctionCall"})
_TURN_ENDS = (states.READY, "FATAL", "PANIC", states.COPY_IN, states.COPY_BOTH)


class PostgresDialogue(StreamDialogue):
    def __init__(self, account: Login | None) -> None:
        super().__init__()
        self._account = account
        self._requests = Reader(wire.size_of_request, keep=64)
        self._replies = Reader(wire.size_of_reply, _KEPT_BYTES)
        self._values: dict[str, bytes | None] = {wire.USER: account.user if account else None}
        self._last_request = self._last_reply = b""
        self._state: State = ""
        self._is_negotiating = self._is_logged_in = self._is_copying = False
        self._is_extended = self._skips_to_sync = False
        """After an error in an extended query, the server ignores all but Sync."""

    def send(self, message: Message) -> tuple[str, bytes]:
        data = message.render(self._values)
        label = wire.name_of(data)
        if label in _LOGIN_STEPS and wire.size_of_request(data) == len(data):
            if self._is_logged_in:
                self.awaits_reply = False
                return NOT_ASKED_LABEL, b""
            if self._account:
                data = self._answered(message, data, self._account.password)
                label = wire.name_of(data)
        self.awaits_reply, self._last_request, self._state = False, data[:_KEPT_BYTES], ""
        for request in self._requests.read(data):
            self.awaits_reply |= self._is_answered(wire.name_of(request))
        return label, data

    def _answered(self, message: Message, data: bytes, password: bytes) -> bytes:
        if salt := login.MD5_CHALLENGE.fullmatch(self._last_reply):
            user = login.STARTUP_USER.match(self._last_request)
            password = login.md5_answer(user[1] if user else b"", password, salt[1])
            data = message.render({wire.MD5: password})
        # So one seed serves whichever of the three methods the server is set up for.
        is_scram = wire.name_of(data) == wire.SASL_FIRST
        if is_scram and (salt or self._state == states.CLEARTEXT):
            return b"p" + (len(password) + wire.HEADER_BYTES).to_bytes(4) + password + b"\0"
        first = login.SCRAM_FIRST.fullmatch(self._last_request)
        challenge = login.SCRAM_CHALLENGE.fullmatch(self._last_reply)
        if not (first and challenge and Reference in map(type, message.segments)):
            return data
        # The proof covers the rest of the message as it was mutated, so the server reads on.
        final = data[wire.HEADER_BYTES :].rpartition(b",p=")[0]
        proof = login.scram_proof(password, first[1], challenge, final)
        return message.render(self._values | {wire.PROOF: proof})

    def _is_answered(self, name: str) -> bool:
        if not self._is_logged_in:
            self._is_negotiating = name in _NEGOTIATIONS
            return self._is_negotiating or name == wire.STARTUP or name in _LOGIN_STEPS
        if self._is_copying:
            self._is_copying = name in ("CopyData", "Flush", "Sync")
            return name in ("CopyDone", "CopyFail") and not self._is_extended
        if name == "Sync":
            self._is_extended = self._skips_to_sync = False
            return True
        if name in _SIMPLE and not self._skips_to_sync:
            self._is_extended = False
            return True
        self._is_extended |= name in _EXTENDED
        return False

    def receive(self, data: bytes) -> list[State]:
        found = []
        if self._is_negotiating and data:
            self._is_negotiating = False
            if state := _ONE_BYTE_REPLIES.get(data[:1]):
                found, data, self.awaits_reply = [state], data[1:], False
        for reply in self._replies.read(data):
            state = states.state_of(reply)
            if state != self._state or state not in states.REPEATED:
                found.append(state)
            self._note(state, reply)
        return found

    def _note(self, state: State, reply: bytes) -> None:
        self._state, self._last_reply = state, reply
        if state.startswith(_TURN_ENDS) or state in states.CHALLENGES.values() or not reply:
            self.awaits_reply = False
        if state == states.OK:
            self._is_logged_in = True
        elif state == states.SASL_CONTINUE:
            challenge = login.SCRAM_CHALLENGE.fullmatch(reply)
            self._values[wire.NONCE] = challenge[2] if challenge else None
        elif state in (states.COPY_IN, states.COPY_BOTH):
            self._is_copying = True
        elif state.startswith(states.ERRORS):
            self._is_copying, self._skips_to_sync = False, self._is_extended
