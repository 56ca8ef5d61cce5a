"""Real servers for the tests and benchmarks. Each is set up in an empty folder."""

import shlex
import shutil
import subprocess
import tomllib
import wave
from dataclasses import dataclass, replace
from pathlib import Path

from backtalk._protocols.builtin.tls import PROTOCOL as TLS
from backtalk._seeds.framing import requests_in
from backtalk._seeds.transcript.parse import parse_transcripts
from testbed.examples import CACHE, CHECKOUT, STOCK, Example

__all__ = [
    "CACHE",
    "Subject",
    "exim",
    "gstreamer",
    "lightftp",
    "live555",
    "live555_of_tutorial",
    "mosquitto",
    "notes",
    "openssl",
    "proftpd",
    "vsftpd",
]

INSTRUMENTED_PROFTPD = Example("proftpd").installation / "usr/sbin/proftpd"
INSTRUMENTED_EXIM = Example("exim").installation / "usr/sbin/exim4"
INSTRUMENTED_MOSQUITTO = Example("mosquitto").installation / "usr/sbin/mosquitto"
STOCK_PROFTPD = STOCK / "usr/sbin/proftpd"
STOCK_VSFTPD = STOCK / "usr/sbin/vsftpd"
DEMO = CHECKOUT / "native/demo"

_FTP_PORT, _SMTP_PORT, _RTSP_PORT, _MQTT_PORT, _NOTES_PORT = 2121, 2525, 8554, 1883, 7070
_TLS_PORT = 4433


@dataclass(frozen=True)
class Subject:
    folder: Path
    """The working directory. The seeds are in its `seeds`."""
    protocol: str
    port: int
    command: tuple[str, ...]
    uid: int | None = None
    one_process_flags: tuple[str, ...] = ()
    """What makes it serve a client without forking, as AFLNet needs."""
    written: str = "root"
    """The folder that its clients change, if it has one."""

    @property
    def arguments(self) -> list[str]:
        """backtalk's TARGET."""
        uid = [] if self.uid is None else ["--uid", str(self.uid)]
        return ["-p", self.protocol, "-i", str(self.folder / "seeds"), *uid, "--", *self.command]


def _from_example(name: str, folder: Path, port: int, program: Path | None = None) -> Subject:
    """Without its backtalk.toml, so that the options that a caller leaves out stay out."""
    file = Example(name, stock=True).set_up(folder) / "backtalk.toml"
    options = tomllib.loads(file.read_text())
    file.unlink()
    (folder / "server").unlink()
    first, *rest = shlex.split(options["command"])
    command = (str(program or first), *rest)
    return Subject(folder, options["protocol"], port, command, options.get("uid"))


def proftpd(folder: Path, program: Path = INSTRUMENTED_PROFTPD) -> Subject:
    """Its seeds are raw and use active mode only, as AFLNet opens no data connections."""
    return replace(_from_example("proftpd", folder, _FTP_PORT, program), one_process_flags=("-X",))


def exim(folder: Path, program: Path = INSTRUMENTED_EXIM) -> Subject:
    """Fit for AFLNet, which takes only raw seeds, starts no script, and may talk out of turn."""
    subject = _from_example("exim", folder, _SMTP_PORT)
    for file in list((folder / "seeds").iterdir()):
        (recording,) = parse_transcripts(file.read_text(), file.name)
        file.with_suffix(".raw").write_bytes(b"".join(requests_in(recording.turns)))
        file.unlink()
    config = folder / "exim.conf"
    config.write_text(f"smtp_enforce_sync = false\n{config.read_text()}")
    command = (str(program), "-C", str(config), "-bdf")
    return replace(subject, command=command, written="spool")


def mosquitto(folder: Path, program: Path = INSTRUMENTED_MOSQUITTO) -> Subject:
    return _from_example("mosquitto", folder, _MQTT_PORT, program)


def vsftpd(folder: Path) -> Subject:
    return _from_example("vsftpd", folder, _FTP_PORT, STOCK_VSFTPD)


def gstreamer(folder: Path) -> Subject:
    return _from_example("gstreamer", folder, _RTSP_PORT)


def lightftp(folder: Path, program: Path) -> Subject:
    shutil.copytree(Example("proftpd").source / "seeds", folder / "seeds")
    root = folder / "root"
    (root / "pub").mkdir(parents=True)
    (root / "hello.txt").write_text("hello\n")
    (folder / "fftp.conf").write_text(f"""\
[ftpconfig]
port={_FTP_PORT}
maxusers=10
interface=127.0.0.1
external_ip=127.0.0.1
local_mask=255.255.255.0
minport=21000
maxport=29999

[tester]
pswd=secret
accs=admin
root={root}
""")
    return Subject(folder, "ftp", _FTP_PORT, (str(program), f"{folder}/fftp.conf"))


def live555(folder: Path, program: Path) -> Subject:
    """`program` is testOnDemandRTSPServer, which streams the test.wav that it finds."""
    seed = (Example("gstreamer").source / "seeds/play.raw").read_bytes()
    seed = seed.replace(b"/stream=0", b"/track1").replace(b"/stream", b"/wavAudioTest")
    # The id that every session has after the patch of AFLNet's tutorial.
    seed = seed.replace(b"Session: 00000000", b"Session: 000022B8")
    (folder / "seeds").mkdir()
    (folder / "seeds/play.raw").write_bytes(seed)
    with wave.open(str(folder / "test.wav"), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16000))
    return Subject(folder, "rtsp", _RTSP_PORT, (str(program),))


def live555_of_tutorial(tutorial: Path, folder: Path, program: Path) -> Subject:
    """With the seeds and media in `tutorial`, which is AFLNet's tutorials/live555."""
    shutil.copytree(tutorial / "in-rtsp", folder / "seeds")
    shutil.copytree(tutorial / "sample_media_sources", folder, dirs_exist_ok=True)
    return Subject(folder, "rtsp", _RTSP_PORT, (str(program),))


def openssl(folder: Path, program: Path) -> Subject:
    """Any release's `openssl`. The seeds are the built-in ones, in files for AFLNet's sake."""
    subprocess.run(["sh", Example("openssl").source / "setup.sh"], cwd=folder, check=True)
    (folder / "seeds").mkdir()
    for number, requests in enumerate(TLS.seeds):
        (folder / f"seeds/{number}.raw").write_bytes(b"".join(requests))
    options = f"s_server -accept {_TLS_PORT} -cert cert.pem -key key.pem -www"
    return Subject(folder, "tls", _TLS_PORT, (str(program), *options.split()))


def notes(folder: Path, program: Path) -> Subject:
    """A build of the demo's server, with its three planted faults."""
    (folder / "seeds").mkdir()
    for file in (DEMO / "seeds").iterdir():
        lines = file.read_bytes().splitlines()
        (folder / "seeds" / file.name).write_bytes(b"".join(line + b"\r\n" for line in lines))
    return Subject(folder, "lines", _NOTES_PORT, (str(program),))
