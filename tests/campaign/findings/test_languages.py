"""Campaigns on servers in Python, Go, Rust and Node, with planted failures and without."""

import re
import subprocess
import sys

import pytest

from backtalk._campaign.findings.faults import describe
from backtalk._model.case import Message, Send
from tests.support import PROGRAMS, backtalk, backtalk_json, run_cases, target_for, write_seeds

pytestmark = pytest.mark.servers

SOURCES = PROGRAMS / "languages"
SEEDS = ["PUT 5", "GET 0", "MEAN", "DROP"], ["PUT 5", "GET 1"], ["DROP"], ["PUT 5", "DROP", "MEAN"]
TITLES = {
    "py": ["IndexError in get", "IndexError in drop", "ZeroDivisionError in mean"],
    "go": [f"panic in main.(*list).{name}" for name in ("get", "drop", "mean")],
    "rs": [f"panic in lists::{name}" for name in ("get", "drop", "mean")],
    "js": ["TypeError in get", "Error in drop", "RangeError in mean"],
}
BUGS = "get", "drop", "mean"
POST = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\n{}"
MAIL = "HELO a\r\n|MAIL FROM:<a@b>\r\n|RCPT TO:<c@d>\r\n|DATA\r\n|{}\r\n.\r\n"
# A bar stands between two requests.
BAD_REQUESTS = {
    "http": [
        "GET / HTTP/9\r\n\x00\r\n\r\n",
        "GET http://[ HTTP/1.1\r\nHost: a\r\n\r\n",
        "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n4",
        "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n|x\r\n",
        POST.format(4).replace("Host", "Content-Encoding: deflate\r\nHost"),
    ],
    "smtp": ["HELO a\r\n|MAIL FROM:<\r\n|MAIL FROM:<a@[\r\n|MAIL FROM:a@\r\n|VRFY <@\r\n"],
    "lines": ["\x00\r\n"],
}
TALKATIVE = "aiohttp", "aiosmtpd"
LIBRARIES = {
    "aiohttp": ("http", POST),
    "flask": ("http", POST),
    "uvicorn": ("http", POST),
    "nethttp": ("http", POST),
    "aiosmtpd": ("smtp", MAIL),
    "asyncio": ("lines", "{}\r\n"),
}


def build(folder, name, bugs):
    """Its command, and the line of each bug: that after the one which would mend it."""
    kept, lines = [], {}
    for line in (SOURCES / name).read_text().splitlines(keepends=True):
        if (bug := line.rpartition(" mends ")[2].strip()) in bugs:
            lines[bug] = len(kept) + 1
        else:
            kept.append(line)
    (folder / name).write_text("".join(kept))
    language = name.partition(".")[2]
    if compiler := {"go": ["go", "build"], "rs": ["rustc", "-g"]}.get(language):
        subprocess.run([*compiler, "-o", "server", name], cwd=folder, check=True)
        return ["./server"], lines
    return [{"py": sys.executable, "js": "node"}[language], name], lines


def build_on(folder, library, bugs):
    command, lines = build(folder, "shares.go" if library == "nethttp" else "shares.py", bugs)
    return [*command, library], lines


def fuzz(folder, options, command, execs, expect):
    options = *options, "--seed", 1, "--execs", execs, "-o", "out"
    backtalk("fuzz", *options, "--", *command, cwd=folder, expect=expect)
    return backtalk_json("findings", folder / "out")


@pytest.mark.parametrize("language", TITLES)
def test_three_failures_are_three_findings_that_are_fixed_one_by_one(tmp_path, language):
    name = f"lists.{language}"
    command, lines = build(tmp_path, name, BUGS)
    found = fuzz(tmp_path, write_seeds(tmp_path, *SEEDS), command, 30, expect=1)
    places = (f"({name}:{lines[bug]})" for bug in BUGS)
    titles = list(map(" ".join, zip(TITLES[language], places, strict=True)))
    assert sorted(each["title"] for each in found) == sorted(titles)
    for each in found:
        assert (each["kind"], each["reproduced"]) == ("exception", each["attempts"])
        assert len(each["messages"]) == 1
        assert (tmp_path / f"out/findings/{each['id']}/reproduce.py").exists()

    for fixed in (1, 2, 3):
        build(tmp_path, name, BUGS[fixed:])
        arguments = "replay", "out", "--all", "--", *command
        shown = backtalk(*arguments, cwd=tmp_path, expect=int(fixed < 3)).stdout
        for number, title in enumerate(titles):
            (line,) = (line for line in shown.splitlines() if title in line)
            assert ("fixed" if number < fixed else "still fails") in line, shown


@pytest.mark.parametrize("language", TITLES)
def test_a_server_without_failures_has_no_finding(tmp_path, language):
    command, _ = build(tmp_path, f"lists.{language}", ())
    report = (PROGRAMS.parent / "triage/tracebacks/go-plain.txt").read_text().splitlines()
    options = write_seeds(tmp_path, *SEEDS, ["PUT many", *report])
    assert fuzz(tmp_path, [*options, "--executor", "reconnect"], command, 200, expect=0) == []


@pytest.mark.parametrize("library", LIBRARIES)
def test_of_all_that_a_library_logs_only_the_handlers_exception_is_a_finding(tmp_path, library):
    protocol, request = LIBRARIES[library]
    (program, *arguments), lines = build_on(tmp_path, library, ["share"])
    target = target_for(tmp_path / program, tmp_path, *arguments, protocol=protocol)
    texts = *BAD_REQUESTS[protocol], request.format(4), request.format(0)
    cases = [tuple(Send(Message.of(part.encode())) for part in each.split("|")) for each in texts]
    *harmless, failing = run_cases(target, "reconnect", cases)
    assert {each.verdict for each in harmless} == {"ok"}
    assert any(b"Traceback" in each.output for each in harmless) or library not in TALKATIVE
    title = rf"(ZeroDivisionError in |panic in main\.)share \(shares\.\w+:{lines['share']}\)"
    assert re.fullmatch(title, describe(failing, cases[-1]).title)


@pytest.mark.parametrize("library", ["aiohttp", "aiosmtpd", "nethttp"])
def test_a_server_on_a_library_has_no_false_finding(tmp_path, library):
    protocol, request = LIBRARIES[library]
    command, _ = build_on(tmp_path, library, ())
    (tmp_path / "seed").write_bytes(request.format(4).replace("|", "").encode())
    options = "-p", protocol, "-i", "seed", "--executor", "reconnect"
    assert fuzz(tmp_path, options, command, 300, expect=0) == []
