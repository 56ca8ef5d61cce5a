"""A protocol with a description behaves as it does without one."""

import pytest

from backtalk import describe as d
from backtalk._model.case import Message
from backtalk._model.protocol import Dial, Dialogue
from backtalk._protocols.builtin.ftp import FtpDialogue
from tests.support.descriptions import described

LINKED = d.Description([d.Request("M", d.checksum("s"), d.string("hi", name="s"))])


def test_the_wrapper_forwards_every_member_of_a_dialogue():
    wrapper = described(LINKED, "ftp").start()
    inner = described(d.Description([]), "ftp").start()
    assert type(wrapper) is not type(inner)
    members = {name for name in (*vars(Dialogue), *vars(inner)) if not name.startswith("_")}
    assert members <= {*vars(wrapper), *vars(type(wrapper))}


@pytest.mark.parametrize("description", [LINKED, d.Description([])], ids=["linked", "plain"])
def test_an_upload_is_seen_through_a_description(description):
    dialogue = described(description, "ftp").start()
    dialogue.receive(b"229 (|||2000|)\r\n")
    dialogue.send(Message.of(b"STOR a\r\n"))
    assert dialogue.receive(b"150 go on\r\n") == ["150"]
    twin = dialogue.copy()
    dialogue.awaits_upload = False
    dialogue.side_requests.clear()
    assert (dialogue.awaits_upload, dialogue.side_requests) == (False, [])
    assert (twin.awaits_upload, twin.side_requests) == (True, [Dial(2000)])


def test_a_length_is_right_without_the_wrapper():
    request = d.Request("M", d.length("s", bits=8), d.string("hi", name="s"))
    description = d.Description([request])
    dialogue = described(description, "ftp").start()
    assert type(dialogue) is FtpDialogue
    assert dialogue.send(description.message("M"))[1] == b"\x02hi"
