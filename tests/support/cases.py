"""Any case at all, for property tests."""

from hypothesis import strategies as st

from backtalk._model.case import (
    Close,
    Closing,
    Connect,
    Disconnect,
    Echo,
    Form,
    Length,
    Message,
    Open,
    Reconnect,
    Reference,
    Send,
    Transfer,
)

_names = st.text(max_size=6)
_segments = st.one_of(
    st.binary(),
    st.text(" #\"'\\@|>a\r\n").map(str.encode),
    st.builds(Reference, _names, st.binary()),
    st.builds(Echo, st.sampled_from([b"id=(\\d+) ", b"#('.)"]), st.binary(), st.integers(0, 3)),
    st.builds(Open, _names),
    st.builds(Close, _names),
    st.builds(Length, _names, st.sampled_from(Form), st.integers(1, 8), st.integers(-9, 9)),
)
_messages = st.lists(_segments, max_size=4).map(lambda parts: Message.of(*parts))
_connections = st.integers(0, 3)
_steps = st.one_of(
    *(st.builds(kind, _messages, _connections) for kind in (Send, Transfer)),
    st.builds(Disconnect, _connections, st.sampled_from(Closing)),
    st.builds(Connect, _connections),
    st.just(Reconnect()),
)
any_case = st.lists(_steps, max_size=4).map(tuple)
