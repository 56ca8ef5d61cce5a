"""What a protocol module provides. It sees bytes, and never a socket."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence, Set
from copy import copy
from typing import NamedTuple, Self

from backtalk._model.case import Case, Message, Send
from backtalk._model.credentials import SET_COOKIE, Login, Span, in_any_text, matches
from backtalk._model.errors import SetupError
from backtalk._model.outcome import Exchange, State
from backtalk._model.settings.target import Transport

NEEDLESS_LABEL = "(not sent: logged in already)"
WITHHELD_LABEL = "(not sent: it could run a command outside the sandbox)"
"""Labels that a dialogue gives a request, in place of sending it."""


class Listen(NamedTuple):
    """Asks for a side channel that the server will connect to. Only loopback is granted.

    Over UDP, datagrams to this address are replies, as are those to the client's own port.
    """

    host: str
    port: int


class Dial(NamedTuple):
    """Asks for a side channel to this port of the server."""

    port: int


class Dialogue(ABC):
    """The client's state in one conversation."""

    def __init__(self) -> None:
        self.side_requests: list[Listen | Dial] = []
        """Appended to by the protocol, and emptied by whoever opens them."""
        self.awaits_reply = False
        self.awaits_upload = False
        self.answers_last_sender = False
        """Over UDP, the request just made goes to the port that the last reply came from."""
        self.protects_side_channels = False
        """Side channels that are opened from now on carry TLS."""

    @abstractmethod
    def send(self, message: Message) -> tuple[str, bytes]:
        """Resolve a request's references; return its label and the bytes to send."""

    @abstractmethod
    def receive(self, data: bytes) -> list[State]:
        """Return a state for each reply that `data` completes, however the bytes were split.

        Over UDP, `data` is one whole datagram.
        """

    def pause(self, closed: bool) -> list[State]:
        """The server has nothing more to say for now. For replies that have no other end."""
        return []

    def issued(self) -> Mapping[str, bytes]:
        """The values of references that another client may send too, such as a session id."""
        return {}

    def readable(self, data: bytes) -> bytes:
        """What an exchange shows of the bytes just sent or received, if the protocol encrypts."""
        return data

    def key_log(self) -> Sequence[str]:
        """The secrets of that encryption, as lines of an SSLKEYLOGFILE."""
        return ()

    def reconnected(self) -> None:  # noqa: B027 (only for protocols that reconnect)
        """The conversation goes on over a new connection, so any partial reply is void."""

    def copy(self) -> Self:
        """An independent copy. Lists, dicts, sets and bytearrays are copied one level deep."""
        clone = object.__new__(type(self))
        clone.__dict__ = {
            name: value.copy() if type(value) in _CONTAINERS else value
            for name, value in self.__dict__.items()
        }
        return clone


_CONTAINERS = frozenset({list, dict, set, bytearray})


class DialogueWrapper(ABC):
    """What a protocol needs to know of a description, which is defined in a higher layer."""

    @abstractmethod
    def wrap(self, dialogue: Dialogue) -> Dialogue: ...


class Protocol(ABC):
    name: str
    transports: Sequence[Transport] = (Transport.TCP,)
    """The usual one first."""
    usual_ports: Sequence[int] = ()
    is_text = False
    """Requests are words, not fields at fixed offsets."""
    reconnects = False
    """Servers may close after any reply, and the case then goes on over a new connection."""
    closes_on_bad_request = False
    """The standard has the server answer a malformed request by closing the connection."""
    login_labels: Set[str] = frozenset()
    """The labels of the requests that log in."""
    uses_login = False
    """Its dialogue answers the server's challenges with `login`."""
    login: Login | None = None
    login_module = ""
    """The name of a module that a reproducer gets a copy of, to `answer` challenges with."""
    tls_upgrades: Set[tuple[str, State]] = frozenset()
    """Each a request's label and its reply's state, after which the connection turns to TLS."""
    encrypts = False
    """The dialogue itself may encrypt what it sends, so exchanges can differ from the wire."""
    is_sandboxed = False
    """The server may be made to run any command."""
    shell_sign = b""
    """In a reply to a case `without_commands`, this shows that a shell would have run them."""
    is_in_tls = False
    """Each connection is TLS from its first byte."""
    failure_states: Set[State] = frozenset({"500"})
    """How frameworks answer a request whose handler has thrown an exception."""
    unavailable_states = ""
    """A pattern of the refusals that blame the server's own condition, and not the request."""
    alpn: bytes = b""
    """The name that it asks for in a TLS handshake, if it needs one."""
    seeds: Sequence[Sequence[bytes]] = ()
    """The requests of some conversations, for a user who has none."""
    sample_requests: Sequence[bytes] = ()
    """Valid requests to insert into any conversation."""
    tokens: Sequence[bytes] = ()
    description: DialogueWrapper | None = None
    reply_port: int | None = None
    """Over UDP, a further port at which replies are taken."""
    _transport: Transport | None = None

    @property
    def transport(self) -> Transport:
        return self._transport or self.transports[0]

    def over(self, transport: Transport) -> Self:
        """The same protocol on one of its transports. Extend it where the seeds differ."""
        clone = copy(self)
        clone._transport = transport
        return clone

    def with_description(self, description: DialogueWrapper) -> Self:
        clone = copy(self)
        clone.description = description
        return clone

    def with_login(self, login: Login) -> Self:
        clone = copy(self)
        clone.login = login
        return clone

    def with_reply_port(self, port: int) -> Self:
        clone = copy(self)
        clone.reply_port = port
        return clone

    def in_sandbox(self) -> Self:
        clone = copy(self)
        clone.is_sandboxed = True
        return clone

    def in_tls(self) -> Self:
        if self.transport is not Transport.TCP:
            raise SetupError(
                f"--tls needs a stream, and {self.name} is spoken over UDP here.",
                "Leave --tls out, or give --tcp if the server takes that.",
            )
        clone = copy(self)
        clone.is_in_tls = True
        return clone

    @property
    def server_speaks_first(self) -> bool:
        return type(self).recognises_greeting is not Protocol.recognises_greeting

    def start(self) -> Dialogue:
        """Begin a conversation, in which the description computes the fields of its messages."""
        dialogue = self.new_dialogue()
        if self.reply_port and self.transport is Transport.UDP:
            dialogue.side_requests.append(Listen("127.0.0.1", self.reply_port))
        return self.description.wrap(dialogue) if self.description else dialogue

    @abstractmethod
    def new_dialogue(self) -> Dialogue: ...

    @abstractmethod
    def frame(self, stream: bytes) -> list[bytes]:
        """Cut concatenated requests apart. None is empty, and together they are the stream."""

    def frame_typed(self, raw: bytes) -> list[bytes]:
        """Like `frame`, for a file in which an editor may have changed line ends and spaces."""
        return self.frame(raw)

    def decoded(self, turns: Sequence[tuple[bool, bytes]]) -> Iterable[tuple[bool, bytes]]:
        """A recording without the masking or compression that the dialogue applies as it sends.

        Each turn says whether it is the client's, which is then one request. Decoding a second
        time changes nothing.
        """
        return turns

    def telltale(self, stream: bytes, state: State) -> bytes:
        """For a protocol that compresses its replies: the bytes that say this state on the wire.

        `stream` is all that a server sent on one connection. Empty if it lacks the state.
        """
        return b""

    @property
    def compresses_replies(self) -> bool:
        return type(self).telltale is not Protocol.telltale

    def read_back(self, request: bytes) -> bytes:
        """A request that has the server use the values that this one only stores, if any does."""
        return b""

    def is_premature(self, request: bytes, states: Set[State]) -> bool:
        """Whether a request is wasted on a server that has so far shown only these states."""
        return False

    def mark(self, request: bytes) -> Message:
        """The same bytes, with their lengths and references marked. They may be malformed."""
        return Message.of(request)

    def case_of(self, requests: Sequence[bytes]) -> Case:
        return tuple(Send(self.mark(request)) for request in requests)

    def split(self, raw: bytes) -> Case:
        return self.case_of(self.frame_typed(raw))

    def stops_at_encryption(self, case: Case) -> bool:
        """Whether it is a recording that cannot get as far as the protocol's own seeds do."""
        return False

    def has_commands(self, exchanges: Sequence[Exchange]) -> bool:
        """Whether the client may have had the server run a command that is not harmless."""
        return False

    def without_commands(self, case: Case) -> Case:
        """The same requests, but with commands that a shell reads and does not run."""
        return case

    def replay_obstacle(self, exchanges: Sequence[Exchange]) -> str:
        """Why a plain client must not or cannot send these requests, as a sentence."""
        return ""

    def margins(self, request: bytes) -> tuple[int, int]:
        """How many leading bytes name the request, and how many trailing ones end it."""
        return 0, 0

    def credentials(self, request: bytes) -> Iterable[Span]:
        """Where a request has bytes that reports must hide. It may be malformed.

        If the protocol is text, this is a run of requests, as a login may take several lines.
        """
        return in_any_text(request)

    def issued_credentials(self, reply: bytes) -> Iterable[Span]:
        """Likewise, for a reply."""
        return matches(SET_COOKIE, reply)

    @abstractmethod
    def accepts(self, state: State) -> bool:
        """Whether a reply with this state accepts its request."""

    def recognises_request(self, request: bytes) -> bool:
        """Whether a client's first bytes are plainly this protocol's, on this transport."""
        return False

    def recognises_greeting(self, greeting: bytes) -> bool:
        """Whether what a server says unasked is plainly this protocol's."""
        return False

    def respell(self, case: Case) -> Case:
        """The same requests in the other spelling that some servers insist on, if there is one."""
        return case
