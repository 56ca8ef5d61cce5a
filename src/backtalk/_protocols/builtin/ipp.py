"""IPP (RFC 8010 and RFC 8011): binary requests in the bodies of HTTP."""

import re
from collections.abc import Mapping

from backtalk._model.case import Form
from backtalk._model.outcome import State
from backtalk._model.protocol import Dialogue
from backtalk._protocols import ipp_samples
from backtalk._protocols.builtin.http import (
    CARRIES_IPP,
    REQUEST_LINE,
    Http,
    HttpDialogue,
    first_content,
)
from backtalk._protocols.wire.http_like import Whole, head_length
from backtalk._protocols.wire.marks import Marks

_HEADER_BYTES = 8
_END_TAG, _FIRST_VALUE_TAG = 0x03, 0x10
_MAX_MARKED_ATTRIBUTES = 100
_ISSUED: Mapping[str, re.Pattern[bytes]] = {
    name: re.compile(rb"\x21\0%c%b\0\x04(.{4})" % (len(name), name.encode()), re.S)
    for name in ("job-id", "notify-subscription-id")
}

_HTTP = "HTTP "
# Each class of status codes, by its first byte: the prefix, and the names in order.
_STATUSES = {
    0: (
        "successful-ok",
        " ignored-or-substituted-attributes conflicting-attributes ignored-subscriptions",
    ),
    4: (
        "client-error",
        "bad-request forbidden not-authenticated not-authorized not-possible timeout not-found "
        "gone request-entity-too-large request-value-too-long document-format-not-supported "
        "attributes-or-values-not-supported uri-scheme-not-supported charset-not-supported "
        "conflicting-attributes compression-not-supported compression-error "
        "document-format-error document-access-error attributes-not-settable "
        "ignored-all-subscriptions too-many-subscriptions",
    ),
    5: (
        "server-error",
        "internal-error operation-not-supported service-unavailable version-not-supported "
        "device-error temporary-error not-accepting-jobs busy job-canceled "
        "multiple-document-jobs-not-supported",
    ),
}
_STATUS_NAMES = {
    bytes([high, low]): f"{prefix}-{name}".rstrip("-")
    for high, (prefix, names) in _STATUSES.items()
    for low, name in enumerate(names.split(" "))
}


def _status_name(code: bytes) -> State:
    prefix = _STATUSES[code[0]][0] if code[0] in _STATUSES else "status"
    return _STATUS_NAMES.get(code) or f"{prefix} 0x{code.hex()}"


class IppDialogue(HttpDialogue):
    def _label(self, request: bytes) -> str:
        start, _ = first_content(request, head_length(request))
        operation = int.from_bytes(request[start + 2 : start + 4])
        return ipp_samples.OPERATION_NAMES.get(operation) or super()._label(request)

    def _on_reply(self, reply: Whole) -> State | None:
        if not (code := super()._on_reply(reply)):
            return None
        if code != "200" or len(reply.body) < _HEADER_BYTES or not CARRIES_IPP.search(reply.head):
            return _HTTP + code
        self._learn(reply.body, _ISSUED)
        return _status_name(reply.body[2:4])


class Ipp(Http):
    name = "ipp"
    usual_ports = (631, 8631)
    is_text = False
    seeds = ipp_samples.SEEDS
    sample_requests = ipp_samples.SAMPLES
    tokens = ipp_samples.TOKENS

    def start(self) -> Dialogue:
        return IppDialogue()

    def _mark_body(self, marks: Marks, request: bytes, start: int) -> None:
        super()._mark_body(marks, request, start)
        first, end = first_content(request, start)
        position = first + _HEADER_BYTES
        for _ in range(_MAX_MARKED_ATTRIBUTES):
            if position >= end or request[position] == _END_TAG:
                return
            if request[position] < _FIRST_VALUE_TAG:  # begins a group
                position += 1
            else:
                position = _mark_attribute(marks, request, position, end)

    def margins(self, request: bytes) -> tuple[int, int]:
        # The head is HTTP's business, and the operation is named just after it.
        start, end = first_content(request, head_length(request))
        if end - start <= _HEADER_BYTES:
            return super().margins(request)
        name = start + _HEADER_BYTES
        ending = super().margins(request)[1] or int(request[-1] == _END_TAG)
        return name, min(ending, len(request) - name)

    def accepts(self, state: State) -> bool:
        if state.startswith(_HTTP):
            return super().accepts(state.removeprefix(_HTTP))
        return state.startswith("successful")

    def recognises_request(self, request: bytes) -> bool:
        return bool(REQUEST_LINE.match(request) and CARRIES_IPP.search(request))


def _mark_attribute(marks: Marks, request: bytes, start: int, end: int) -> int:
    """Mark a tag's name and value, and return where they end."""
    position = start + 1
    for _ in ("name", "value"):
        first = position + 2
        last = first + int.from_bytes(request[position:first])
        if last > end:
            return end
        marks.length(position, first, Form.BIG, covers=(first, last))
        position = last
    for name, pattern in _ISSUED.items():
        if value := pattern.match(request, start):
            marks.reference(name, *value.span(1))
    return position


PROTOCOL = Ipp()
