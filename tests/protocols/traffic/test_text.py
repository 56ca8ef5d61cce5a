"""SMTP, POP3, IMAP, HTTP, IPP and SIP as real clients and servers speak them."""

import json
import sys
from functools import partial

import pytest

from tests.support import CHECKOUT, PROTOCOLS, text_servers
from tests.support.traffic import record_traffic

pytestmark = pytest.mark.servers

SERVERS = {
    "smtp": text_servers.exim,
    "pop3": partial(text_servers.dovecot, protocol="pop3"),
    "imap": partial(text_servers.dovecot, protocol="imap"),
    "http": text_servers.lighttpd,
    "ipp": text_servers.ippeveprinter,
    "sip": text_servers.kamailio,
}


@pytest.fixture
def folder(tmp_path_factory):
    """With a short name, as Dovecot makes sockets in it."""
    return tmp_path_factory.mktemp("t")


def record(folder, name, client, udp=False):
    server = SERVERS[name](folder)
    (folder / "client.sh").write_text(client)
    traffic = record_traffic(
        folder,
        server.command.split(),
        f"PORT={server.port} bash -e client.sh",
        server.port,
        udp=udp,
        setup=text_servers.AS_IF_INSTALLED,
        uid=text_servers.NOBODY,
    )
    return traffic, traffic.heard_by(PROTOCOLS[name])


def python(script):
    return f"{sys.executable} - <<'END'\nimport os\nport = int(os.environ['PORT'])\n{script}\nEND"


def column(traffic, name, field):
    rows = traffic.fields(field, field, decode_as=name)
    return [value for (values,) in rows for value in values.split(",")]


SMTPLIB = r"""
import smtplib
class Client(smtplib.SMTP):
    def getreply(self):
        reply = super().getreply()
        print(reply[0])
        return reply
client = Client("127.0.0.1", port, "localhost")
client.sendmail("a@localhost", ["b@localhost", "c@example.org"], "A: b\n\nQUIT\n.\nDATA\n")
client.docmd("DATA")
client.rset()
client.mail("a@localhost")
client.rcpt("b@localhost")
client.send(b"BDAT 14 LAST\r\nA: b\r\n\r\nQUIT\r\n")
client.getreply()
client.quit()
"""


def test_smtplib_with_exim(folder):
    traffic, heard = record(folder, "smtp", python(SMTPLIB))
    assert heard.states == traffic.client_output.split()
    assert " ".join(heard.states) == "220 250 250 250 550 354 250 503 250 250 250 250 221"
    assert " ".join(heard.labels) == "EHLO MAIL RCPT RCPT DATA (mail) DATA RSET MAIL RCPT BDAT QUIT"
    assert PROTOCOLS["smtp"].frame(b"".join(heard.requests)) == heard.requests


POPLIB = """
import poplib
client = poplib.POP3("127.0.0.1", port)
client.capa(), client.user("tester"), client.pass_("secret"), client.list(), client.list(1)
assert b"-ERR no" in client.retr(1)[1]
try:
    client.retr(9)
except poplib.error_proto:
    client.top(1, 9), client.uidl(), client.quit()
"""


def test_poplib_with_dovecot(folder):
    traffic, heard = record(folder, "pop3", python(POPLIB))
    assert heard.labels == column(traffic, "pop", "pop.request.command")
    accepted = [f"+OK {label}" for label in heard.labels]
    assert heard.states == ["+OK", *accepted[:6], "-ERR", *accepted[7:]]


IMAPLIB = r"""
import imaplib
client = imaplib.IMAP4("127.0.0.1", port)
for result, _ in (
    client.authenticate("PLAIN", lambda challenge: b"\0tester\0secret"),
    client.append("INBOX", None, None, b"A: b\r\n\r\nx LOGOUT\r\n"),
    client.select(), client.uid("FETCH", "1:*", "BODY[]"), client.copy("1", "nowhere"),
):
    print(result)
client.logout()
"""


def test_imaplib_with_dovecot(folder):
    traffic, heard = record(folder, "imap", python(IMAPLIB))
    assert traffic.client_output.split() == ["OK", "OK", "OK", "OK", "NO"]
    assert ", ".join(heard.states) == (
        "* OK, OK CAPABILITY, +, OK AUTHENTICATE, +, OK APPEND, OK SELECT, OK UID FETCH, "
        "NO [TRYCREATE], * BYE, OK LOGOUT"
    )
    requests = PROTOCOLS["imap"].frame(b"".join(heard.requests))
    assert len(requests) == 8
    assert requests[3].endswith(b" APPEND INBOX {18}\r\nA: b\r\n\r\nx LOGOUT\r\n\r\n")


CURL = r"""
url=http://127.0.0.1:$PORT
each=(-s -o /dev/null -w '%{method} %{http_code}\n')
curl "${each[@]}" $url/ --next "${each[@]}" -I $url/ --next "${each[@]}" -z 'Jan 1 2099' $url/ \
  --next "${each[@]}" $url/slow.sh --next "${each[@]}" $url/missing \
  --next "${each[@]}" -H 'Transfer-Encoding: chunked' -d $'GET / HTTP/1.1\r\n\r\n' $url/ \
  --next "${each[@]}" -H 'Expect: 100-continue' -d a=1 $url/file.txt \
  --next "${each[@]}" -0 $url/slow.sh
"""


def test_curl_with_lighttpd(folder):
    traffic, heard = record(folder, "http", CURL)
    methods, codes = zip(*map(str.split, traffic.client_output.splitlines()), strict=True)
    assert [label for label in heard.labels if label != "(body)"] == list(methods)
    assert [state for state in heard.states if state != "100"] == list(codes)
    assert " ".join(heard.states) == "200 200 304 200 404 200 100 200 200"
    assert len(PROTOCOLS["http"].frame(b"".join(heard.requests))) == len(methods)


IPPTOOL = """
for test in get-printer-attributes print-job get-completed-jobs; do
  ipptool -4 -f client.sh -d filetype=text/plain ipp://localhost:$PORT/ipp/print $test.test || true
done
ipptool -4 ipp://localhost:$PORT/ipp/print/99 get-job-attributes.test || true
"""


def test_ipptool_with_ippeveprinter(folder):
    traffic, heard = record(folder, "ipp", IPPTOOL)
    protocol = PROTOCOLS["ipp"]
    requests = protocol.frame(b"".join(heard.requests))
    labels = [protocol.start().send(protocol.mark(request))[0] for request in requests]
    rows = traffic.fields("ipp", "_ws.col.Info", decode_as="http")
    named = [info.partition("(")[2].partition(")")[0] for (info,) in rows]
    assert labels == named[::2]
    assert [state for state in heard.states if state != "HTTP 100"] == named[1::2]
    assert {"Print-Job", "successful-ok", "client-error-not-found"} <= set(named)


@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_sipp_with_kamailio(folder, transport):
    client = f"sipp -sn uac -m 1 -nr -nostdin -t {transport[0]}1 -i 127.0.0.1 -p 5070 127.0.0.1"
    traffic, heard = record(folder, "sip", client, udp=transport == "udp")
    assert heard.labels == column(traffic, "sip", "sip.Method") == ["INVITE", "ACK", "BYE"]
    assert heard.states == column(traffic, "sip", "sip.Status-Code") == ["180", "200", "200"]
    assert PROTOCOLS["sip"].frame(b"".join(heard.requests)) == heard.requests


@pytest.mark.parametrize(("name", "transport"), [*((n, "tcp") for n in SERVERS), ("sip", "udp")])
def test_a_real_server_accepts_the_built_in_seeds(folder, name, transport):
    player = CHECKOUT / "tests/support/play_seeds.py"
    client = f"{sys.executable} {player} {name} {transport} $PORT"
    traffic, heard = record(folder, name, client, udp=transport == "udp")
    protocol = PROTOCOLS[name]
    assert len(heard.requests) == sum(map(len, protocol.seeds))
    played = json.loads(traffic.client_output)
    if name == "http":  # lighttpd does not upgrade, so test_web.py has another server take these
        assert [played.pop()[0], played.pop()[0]] == ["CLOSE", "TEXT"]
    for label, states in played:
        assert protocol.accepts(states[-1]) if states else label == "ACK", (label, states)
