"""Real servers for the tests and benchmarks. Each is set up in an empty folder."""

import shlex
import shutil
import subprocess
import tomllib
import wave
from dataclasses import dataclass, replace
from pathlib import Path

from backtalk._model.settings.target import Target
from backtalk._protocols.builtin.tls import PROTOCOL as TLS
from backtalk._seeds.framing import requests_in
from backtalk._seeds.transcript.parse import parse_transcripts
from testbed.examples import CACHE, CHECKOUT, STOCK, Example

__all__ = [
    "CACHE",
    "Subject",
    "configured_in",
    "example",
    "exim",
    "gstreamer",
    "lightftp",
    "live555",
    "live555_of_tutorial",
    "notes",
    "openssl",
    "proftpd",
    "vsftpd",
]

INSTRUMENTED_PROFTPD = Example("proftpd").installation / "usr/sbin/proftpd"
STOCK_PROFTPD = STOCK / "usr/sbin/proftpd"
STOCK_VSFTPD = STOCK / "usr/sbin/vsftpd"
DEMO = CHECKOUT / "native/demo"

_FTP_PORT, _SMTP_PORT, _RTSP_PORT, _TLS_PORT, _NOTES_PORT = 2121, 2525, 8554, 4433, 7070


@dataclass(frozen=True)
class Subject:
    folder: Path
    """The working directory. The seeds are in its `seeds`."""
    protocol: str
    port: int
    """0 where only backtalk runs it, which finds the port by itself."""
    command: tuple[str, ...]
    uid: int | None = None
    one_process_flags: tuple[str, ...] = ()
    """What makes it serve a client without forking, as AFLNet needs."""
    written: str = "root"
    """The folder that its clients change, if it has one."""
    login: str = ""
    spec: Path | None = None
    has_seeds: bool = True
    """Without them, backtalk takes the protocol's own."""

    @property
    def arguments(self) -> list[str]:
        """backtalk's TARGET."""
        seeds = self.folder / "seeds" if self.has_seeds else None
        options = {"-p": self.protocol, "-i": seeds, "--uid": self.uid, "--spec": self.spec}
        options["--login"] = self.login or None
        given = (str(word) for pair in options.items() if pair[1] is not None for word in pair)
        return [*given, "--", *self.command]

    @property
    def target(self) -> Target:
        return Target(
            command=self.command,
            directory=self.folder,
            protocol=self.protocol,
            uid=self.uid,
            login=self.login,
            specs=((self.spec.name, self.spec.read_text()),) if self.spec else (),
        )


def example(source: Example, folder: Path) -> Subject:
    return configured_in(source.set_up(folder))


def configured_in(folder: Path) -> Subject:
    """Its backtalk.toml is removed, so that the options that a caller leaves out stay out."""
    file = folder / "backtalk.toml"
    options = tomllib.loads(file.read_text())
    file.unlink()
    command, login = tuple(shlex.split(options["command"])), options.get("login", "")
    return Subject(folder, options["protocol"], 0, command, options.get("uid"), login=login)


def _from_example(name: str, folder: Path, port: int, program: Path | None = None) -> Subject:
    subject = example(Example(name, stock=True), folder)
    (folder / "server").unlink()
    first, *rest = subject.command
    return replace(subject, port=port, command=(str(program or first), *rest))


def proftpd(folder: Path, program: Path = INSTRUMENTED_PROFTPD) -> Subject:
    """Its seeds are raw and use active mode only, as AFLNet opens no data connections."""
    return replace(_from_example("proftpd", folder, _FTP_PORT, program), one_process_flags=("-X",))


def exim(folder: Path, program: Path) -> Subject:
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
    """Any release's `openssl`. Its `seeds` are for AFLNet: the built-in ones, as bytes."""
    subprocess.run(["sh", Example("openssl").source / "setup.sh"], cwd=folder, check=True)
    (folder / "seeds").mkdir()
    for number, requests in enumerate(TLS.seeds):
        (folder / f"seeds/{number}.raw").write_bytes(b"".join(requests))
    options = f"s_server -accept {_TLS_PORT} -cert cert.pem -key key.pem -www"
    return Subject(folder, "tls", _TLS_PORT, (str(program), *options.split()), has_seeds=False)


def notes(folder: Path, program: Path) -> Subject:
    """A build of the demo's server, with its three planted faults."""
    (folder / "seeds").mkdir()
    for file in (DEMO / "seeds").iterdir():
        lines = file.read_bytes().splitlines()
        (folder / "seeds" / file.name).write_bytes(b"".join(line + b"\r\n" for line in lines))
    return Subject(folder, "lines", _NOTES_PORT, (str(program),))
