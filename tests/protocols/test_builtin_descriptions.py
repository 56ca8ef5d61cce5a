"""The descriptions that come with backtalk."""

import pytest

from backtalk._model.settings.target import Transport
from backtalk._protocols.describe.fields import HeadClass
from backtalk._protocols.registry import builtin_description, builtin_protocol

# The commands of each protocol's own specification.
REQUIRED = {
    "ftp": "USER PASS ACCT CWD CDUP SMNT REIN QUIT PORT PASV TYPE STRU MODE RETR STOR STOU APPE "
    "ALLO REST RNFR RNTO ABOR DELE RMD MKD PWD LIST NLST SITE SYST STAT HELP NOOP",
    "smtp": "EHLO HELO MAIL RCPT DATA RSET VRFY EXPN HELP NOOP QUIT",
    "rtsp": "OPTIONS DESCRIBE ANNOUNCE SETUP PLAY PAUSE TEARDOWN GET_PARAMETER SET_PARAMETER "
    "REDIRECT RECORD PLAY_NOTIFY",
    "sip": "REGISTER INVITE ACK CANCEL BYE OPTIONS",
    "http": "GET HEAD POST PUT DELETE CONNECT OPTIONS TRACE",
    "mqtt": "CONNECT PUBLISH PUBACK PUBREC PUBREL PUBCOMP SUBSCRIBE UNSUBSCRIBE PINGREQ "
    "DISCONNECT AUTH",
}
NO_COMMANDS = {"TEXT_MAIL": "(mail)", "MIME_MAIL": "(mail)", "RESPONSE": "(response)"}


def start(name, transport=None):
    protocol, description = builtin_protocol(name), builtin_description(name)
    protocol = protocol.over(transport or protocol.transport)
    return protocol.with_description(description).start(), description


@pytest.mark.parametrize("name", REQUIRED)
def test_each_request_is_one_whole_request_with_its_label(name):
    protocol, description, labels = builtin_protocol(name), builtin_description(name), set()
    for request in description.requests:
        label, sent = start(name)[0].send(description.message(request))
        assert label == NO_COMMANDS.get(request, request[: len(label)])
        assert sent == description.render(request)
        assert sent in protocol.sample_requests
        follower = description.render(next(iter(description.requests)))
        assert protocol.frame(sent + follower) == [sent, follower]
        labels.add(label)
    assert labels >= set(REQUIRED[name].split())


@pytest.mark.parametrize("name", REQUIRED)
def test_every_request_is_reached_from_the_start_and_has_typed_fields(name):
    description = builtin_description(name)
    openers = {edge.target for edge in description.edges if edge.source is None}
    assert {path[0] for path in description.paths} == openers
    assert {name for path in description.paths for name in path} == set(description.requests)
    classes = {slot.field.head for each in description.requests.values() for slot in each.slots}
    assert classes >= {None, HeadClass.COMMAND, HeadClass.LENGTH, HeadClass.VERSION}


def test_rtsp_goes_on_with_the_stream_the_track_and_the_session_that_the_server_named():
    dialogue, description = start("rtsp")
    sdp = b"v=0\r\na=control:*\r\nm=video 0 RTP/AVP 96\r\na=control:id=7\r\n"
    dialogue.send(builtin_protocol("rtsp").mark(b"DESCRIBE rtsp://h/cam RTSP/1.0\r\n\r\n"))
    dialogue.receive(b"RTSP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(sdp), sdp))
    assert dialogue.send(description.message("SETUP"))[1].startswith(b"SETUP rtsp://h/cam/id=7 ")
    dialogue.receive(b"RTSP/1.0 200 OK\r\nSession: abc;timeout=60\r\n\r\n")
    play = dialogue.send(description.message("PLAY"))[1]
    assert play.startswith(b"PLAY rtsp://h/cam RTSP/1.0\r\nCSeq: 1\r\nSession: abc\r\n")


def test_http_unlocks_with_the_servers_token():
    dialogue, description = start("http")
    dialogue.send(description.message("LOCK"))
    dialogue.receive(b"HTTP/1.1 200 OK\r\nLock-Token: <urn:7>\r\nContent-Length: 0\r\n\r\n")
    assert b"Lock-Token: <urn:7>\r\n" in dialogue.send(description.message("UNLOCK"))[1]


@pytest.mark.parametrize("transport", [Transport.UDP, Transport.TCP])
def test_sip_names_its_transport(transport):
    dialogue, description = start("sip", transport)
    via = b"Via: SIP/2.0/%b 127" % transport.upper().encode()
    assert via in dialogue.send(description.message("INVITE"))[1]
