"""Digest, CRAM-MD5 and APOP: our answers are a real client's, and real servers accept them."""

import json
import re
import sys
from base64 import b64decode, b64encode
from itertools import groupby

import pytest

from backtalk._model.credentials import Login
from backtalk._model.settings.target import Transport
from testbed.examples import CHECKOUT, Example
from tests.support import PROTOCOLS, backtalk, text_servers
from tests.support.traffic import gst_launch, record_traffic

pytestmark = pytest.mark.servers

LOGIN = "tester:secret"


def edited(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def lighttpd(folder):
    server = text_servers.lighttpd(folder)
    (folder / "users").write_text(LOGIN + "\n")
    rule = '"method" => "digest", "realm" => "test", "require" => "valid-user"'
    edited(
        folder / "lighttpd.conf",
        '("mod_cgi")',
        f"""("mod_auth", "mod_authn_file", "mod_cgi")
auth.backend = "plain"
auth.backend.plain.userfile = "{folder}/users"
auth.require = (
  "/file" => ({rule}, "algorithm" => "SHA-256"), "/" => ({rule}))""",
    )
    return server


def gstreamer(folder):
    (folder / "server.py").write_text((CHECKOUT / "examples/gstreamer/server.py").read_text())
    edited(
        folder / "server.py",
        "server.attach",
        """auth, token = GstRtspServer.RTSPAuth(), GstRtspServer.RTSPToken()
gi.require_version("GstRtsp", "1.0")
from gi.repository import GstRtsp
token.set_string("media.factory.role", "user")
auth.set_supported_methods(GstRtsp.RTSPAuthMethod.DIGEST)
auth.add_digest("tester", "secret", token)
role = "user, media.factory.access=true, media.factory.construct=true"
factory.add_role_from_structure(Gst.Structure.from_string(role)[0])
server.set_auth(auth)
server.attach""",
    )
    return text_servers.Server("/usr/bin/python3 server.py", 8554)


def kamailio(folder):
    server = text_servers.kamailio(folder)
    edited(
        folder / "kamailio.cfg",
        "request_route {",
        """loadmodule "auth.so"
modparam("auth", "nonce_count", 1)
request_route {
  if (!is_method("ACK") && !pv_proxy_authenticate("test", "secret", "0")) {
    proxy_challenge("test", "1");
    exit;
  }""",
    )
    return server


def sipp():
    def options(number, answer=""):
        return f"""<send><![CDATA[
OPTIONS sip:bob@127.0.0.1 SIP/2.0
Via: SIP/2.0/UDP 127.0.0.1:[local_port];branch=[branch]
From: <sip:tester@127.0.0.1>;tag=1
To: <sip:bob@127.0.0.1>
Call-ID: [call_id]
CSeq: {number} OPTIONS{answer}
Content-Length: 0

]]></send>"""

    answer = "\n[authentication username=tester password=secret]"
    steps = options(1), '<recv response="407" auth="true"/>', options(2, answer)
    scenario = f'<?xml version="1.0"?>\n<scenario>{"".join(steps)}<recv response="200"/></scenario>'
    command = "sipp -sf s.xml -m 1 -nr -nostdin -i 127.0.0.1 -p 5070 127.0.0.1"
    return f"cat >s.xml <<'END'\n{scenario}\nEND\n{command}"


def python(module, kind, *calls):
    script = f"import {module}; c = {module}.{kind}('127.0.0.1', $PORT); " + "; ".join(calls)
    return f'{sys.executable} -c "{script}"'


CURL = f"curl -sf --digest -u {LOGIN} http://127.0.0.1:$PORT"
RTSPSRC = f"rtspsrc location=rtsp://{LOGIN}@127.0.0.1:$PORT/stream protocols=tcp latency=0"
ACCOUNT = "('tester', 'secret')"
SESSIONS = {
    "http": (lighttpd, f"{CURL}/index.html; {CURL}/file.txt", 2),
    "rtsp": (gstreamer, gst_launch(RTSPSRC), 3),
    "sip": (kamailio, sipp(), 1),
    "smtp": (text_servers.exim, python("smtplib", "SMTP", f"c.login{ACCOUNT}"), 1),
    "imap": (
        lambda folder: text_servers.dovecot(folder, "imap"),
        python("imaplib", "IMAP4", f"c.login_cram_md5{ACCOUNT}"),
        1,
    ),
    "pop3": (
        lambda folder: text_servers.dovecot(folder, "pop3"),
        python("poplib", "POP3", f"c.apop{ACCOUNT}", "c.quit()"),
        1,
    ),
}


def stale(request):
    """As if it had been recorded in another session."""
    if request.startswith(b64encode(b"tester")):
        return b64encode(re.sub(rb"\w{32}", b"1" * 32, b64decode(request))) + b"\r\n"
    request = re.sub(rb'(response="|APOP \w+ )\w{32}', rb"\g<1>" + b"1" * 32, request)
    return re.sub(rb'\bnonce="', b'nonce="old', request)


@pytest.mark.parametrize("name", SESSIONS)
def test_answers_are_those_of_a_real_client_and_the_built_in_seeds_log_in(tmp_path_factory, name):
    folder, (set_up, client, fewest_answers) = tmp_path_factory.mktemp("t"), SESSIONS[name]
    server, transport = set_up(folder), "udp" if name == "sip" else "tcp"
    player = f"{sys.executable} {CHECKOUT}/tests/support/play_seeds.py {name} {transport} $PORT"
    (folder / "client.sh").write_text(f"{client}\n{player} {LOGIN} >played.json")
    traffic = record_traffic(
        folder,
        server.command.split(),
        f"PORT={server.port} bash -e client.sh",
        server.port,
        udp=transport == "udp",
        setup="" if name == "rtsp" else text_servers.AS_IF_INSTALLED,
        uid=text_servers.NOBODY,
    )
    protocol = PROTOCOLS[name].over(Transport(transport)).with_login(Login.parse(LOGIN))
    answers = 0
    for packets in traffic.conversations()[: 2 if name == "http" else 1]:
        dialogue = protocol.start()
        for from_client, run in groupby(packets, key=lambda packet: packet[0]):
            data = b"".join(payload for _, payload in run)
            if from_client:
                assert dialogue.send(protocol.mark(stale(data)))[1] == data
                answers += stale(data) != data
            else:
                dialogue.receive(data)
    assert answers >= fewest_answers

    # A challenge costs one request, and the rest of that seed is let in.
    played = json.loads((folder / "played.json").read_text())
    states = [each[-1] for _, each in played if each]
    refusals = [state for state in states if not protocol.accepts(state)]
    challenges = [state for state in refusals if state in ("401", "407")]
    assert len(challenges) == len(protocol.seeds) * (name in ("http", "rtsp", "sip")), states
    assert name == "rtsp" or refusals == challenges, states


def test_a_recording_from_another_session_logs_in_only_with_the_password(tmp_path):
    folder = Example("lighttpd", stock=True).set_up(tmp_path / "server")
    command = ["/usr/sbin/lighttpd", "-D", "-f", "lighttpd.conf"]
    client = f"PORT=8080; {CURL}/digest/"
    traffic = record_traffic(folder, command, client, 8080, setup=text_servers.AS_IF_INSTALLED)
    check = "check", "-i", traffic.capture, "--executor", "restart", "--no-tracing"
    assert "states: 401 401\n" in backtalk(*check, cwd=folder).stdout
    shown = backtalk(*check, "--login", LOGIN, cwd=folder).stdout
    assert "states: 401 200\n" in shown
    assert not re.search(r'response="\w', shown)
