from backtalk._model.outcome import Exchange, Push
from backtalk._report.conversation import conversation_lines


def test_an_empty_request_is_not_a_blank_line():
    exchanges = [Exchange("", b"", b"", ()), Exchange("", b"", b"what?\r\n", ())]
    assert [line.text for line in conversation_lines(exchanges)] == ["> (no bytes)", "< what?"]


def test_each_line_names_its_client():
    exchanges = [
        Exchange("(connect)", b"", b"220\r\n", ("220",)),
        Exchange("(open)", b"", b"220\r\n", ("220",), 1),
        Exchange("SAY", b"SAY x\r\n", b"250\r\n", ("100", "250"), 1, (Push(0, b"100 x\r\n"),)),
        Exchange("(reset)", b"", b"", ()),
    ]
    assert [line.text for line in conversation_lines(exchanges)] == [
        "1< 220",
        "(client 2 connects)",
        "2< 220",
        "2> SAY x",
        "2< 250",
        "1< 100 x",
        "(client 1 resets its connection)",
    ]
