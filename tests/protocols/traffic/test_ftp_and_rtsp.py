"""FTP and RTSP as real clients and servers speak them, checked against tshark."""

import sys

import pytest

from testbed import servers
from tests.support import PROTOCOLS
from tests.support.traffic import gst_launch, record_traffic

pytestmark = pytest.mark.servers

FTPLIB = """
import ftplib, io
ftp = ftplib.FTP()
ftp.connect("127.0.0.1", 2121)
ftp.login("tester", "secret")
ftp.sendcmd("FEAT")
ftp.storbinary("STOR up.txt", io.BytesIO(b"data"))
ftp.nlst()
try:
    ftp.cwd("nowhere")
except ftplib.error_perm:
    ftp.quit()
"""


def test_ftplib_with_proftpd(tmp_path):
    subject = servers.proftpd(tmp_path, servers.STOCK_PROFTPD)
    config = tmp_path / "proftpd.conf"
    config.write_text(config.read_text().replace("DefaultRoot ~", ""))
    (tmp_path / "client.py").write_text(FTPLIB)
    client = f"{sys.executable} client.py"
    traffic = record_traffic(tmp_path, subject.command, client, 2121, uid=subject.uid)
    heard = traffic.heard_by(PROTOCOLS["ftp"])
    rows = traffic.fields("ftp", "ftp.request.command", "ftp.response.arg", decode_as="ftp")
    assert heard.labels == [command for command, _ in rows if command]
    assert len(heard.requests) == len(heard.labels) == 11
    assert " ".join(heard.states) == "220 331 230 211 200 227 150 226 200 227 150 226 550 221"


def test_rtspsrc_with_gstreamer(tmp_path):
    subject = servers.gstreamer(tmp_path)
    source = "rtspsrc location=rtsp://127.0.0.1:8554/stream protocols=tcp latency=0"
    traffic = record_traffic(tmp_path, subject.command, gst_launch(source), 8554)
    heard = traffic.heard_by(PROTOCOLS["rtsp"])
    rows = traffic.fields("rtsp", "rtsp.method", "rtsp.status", decode_as="rtsp")
    methods = [label for label in heard.labels if label != "(other)"]
    assert methods == [method for method, _ in rows if method]
    assert methods[:4] == ["OPTIONS", "DESCRIBE", "SETUP", "PLAY"]
    assert heard.states == [status for _, status in rows if status]
