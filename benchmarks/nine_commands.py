"""The nine FTP commands of SPFuzz's evaluation, in its language."""

from dataclasses import replace
from pathlib import Path

from testbed import servers
from testbed.servers import Subject

# Each command's argument, and the command that it follows.
_COMMANDS = {
    "USER": ("tester", ""),
    "PASS": ("secret", "USER"),
    "SYST": ("", "PASS"),
    "PORT": ("127,0,0,1,160,1", "PASS"),
    "LIST": ("pub", "PORT"),
    "CWD": ("pub", "PASS"),
    "STOR": ("up.txt", "PORT"),
    "RETR": ("hello.txt", "PORT"),
    "QUIT": ("", "PASS"),
}


def nine_commands(folder: Path, program: Path) -> Subject:
    """ProFTPD, without its seeds, which hold other commands."""
    subject, spec = servers.proftpd(folder, program), folder / "ftp.spec"
    spec.write_text("".join(_message(verb, *rest) for verb, rest in _COMMANDS.items()))
    return replace(subject, spec=spec, has_seeds=False)


def _message(verb: str, argument: str, after: str) -> str:
    content = f's_delim(" ")\ns_block_start("CONTENT")\ns_string("{argument}")\ns_block_end()'
    path = ", ".join(f's_get("{each}")' for each in (after, verb) if each)
    return f"""\
s_initialize("{verb}")
s_block_start("HEAD")
s_string("{verb}", type="cmd")
s_block_end()
{content if argument else ""}
s_static("\\r\\n")
end
session.connect({path})
"""
