"""Each mistake gets status 2, its cause and its fix, and leaves nothing in the way."""

import pytest

from tests.support import write_seeds
from tests.support.in_process import backtalk, backtalk_json

pytestmark = pytest.mark.live

SEEDS = ("-p", "lines", "-i", "seeds")
QUICK = ("--timeout", "50ms", "--startup-timeout", "20s")
IN_NAMESPACE = ("unshare", "--user", "--map-root-user", "--mount", "sh", "-c")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((*SEEDS,), ["No server was given"]),
        ((*SEEDS, "--", "./nowhere"), ["./nowhere", "No such file"]),
        ((*SEEDS, "--", "server"), ["no program named server", "Write ./server"]),
        ((*SEEDS, "--", "./bad.dict"), ["Permission denied"]),
        ((*SEEDS, "--", "sh", "-c", "echo bad config; exit 3"), ["status 3", "  bad config"]),
        ((*SEEDS, "--", "sh", "-c", "kill -SEGV $$"), ["signal 11"]),
        ((*SEEDS, "--", "mkdir", "/usr/made"), ["Read-only file system", "--data"]),
        ((*SEEDS, "--startup-timeout", "0.3", "--", "sleep", "60"), ["did not listen"]),
        (
            (*SEEDS, "--port", "9", "--", "./server"),
            ["port 9. It listens on TCP 4242", "--port 4242"],
        ),
        (("-p", "rtsp", *QUICK, "--", "./server"), ["no rtsp reply", "220 ready"]),
        (("-p", "gopher", "--", "./server"), ["'gopher'", "lines"]),
        (("-p", "lines", "--", "./server"), ["has no seeds", "-i"]),
        (("-p", "ftp", "-i", "empty", "--", "./server"), ["no requests in empty"]),
        (("-p", "ftp", "-i", "missing", "--", "./server"), ["Cannot read missing"]),
        (("-p", "ftp", "-i", "dangling", "--", "./server"), ["Cannot read dangling/seed"]),
        ((*SEEDS, "-x", "bad.dict", "--", "./server"), ["bad.dict, line 2", "oops"]),
        ((*SEEDS, "--data", "missing", "--", "./server"), ["--data missing is not a folder"]),
        ((*SEEDS, "--data", "/", "--", "./server"), ["system folder"]),
        ((*SEEDS, "-o", "bad.dict", "--", "./server"), ["Cannot write the campaign"]),
        ((*SEEDS, "-o", "seeds", "--", "./server"), ["already holds other files"]),
        (("--resume", "empty"), ["no campaign in empty"]),
        (("--resume", "empty", "--uid", "0"), ["--uid cannot be given"]),
    ],
    ids=lambda value: " ".join(value)[-40:],
)
def test_mistakes(program, tmp_path, arguments, expected):
    write_seeds(tmp_path, ["COUNT"])
    (tmp_path / "server").symlink_to(program)
    (tmp_path / "bad.dict").write_text('"fine"\noops\n')
    (tmp_path / "empty").mkdir()
    (tmp_path / "dangling").mkdir()
    (tmp_path / "dangling/seed").symlink_to("nowhere")
    before = sorted(tmp_path.rglob("*"))
    result = backtalk("fuzz", "--time", "5", *arguments, cwd=tmp_path, expect=2)
    for text in ("error: ", *expected, "\nfix: "):
        assert text in result.stderr
    assert (result.stdout, sorted(tmp_path.rglob("*"))) == ("", before)


def test_forbidden_namespaces_name_the_remedy(program, tmp_path):
    # The limit belongs to the user namespace that this test makes.
    script = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$0" "$@"'
    arguments = ("check", *write_seeds(tmp_path, ["COUNT"]), "--", program)
    result = backtalk(*arguments, cwd=tmp_path, expect=2, wrapper=(*IN_NAMESPACE, script))
    assert "does not allow the namespaces" in result.stderr
    assert "--no-sandbox" in result.stderr


def test_a_disk_that_is_full_from_the_start(program, tmp_path):
    (tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=16k small disk && "$0" "$@"; status=$?; ls disk; exit $status'
    arguments = ("fuzz", *write_seeds(tmp_path, ["COUNT"]), "-o", "disk/out", "--", program)
    result = backtalk(*arguments, cwd=tmp_path, expect=2, wrapper=(*IN_NAMESPACE, script))
    assert "disk is full" in result.stderr
    assert result.stdout == ""


def test_a_disk_that_fills_up_loses_nothing(program, tmp_path):
    (tmp_path / "disk").mkdir()
    script = """mount -t tmpfs -o size=1140k small disk && "$0" "$@"
        status=$?; cp -r disk/out saved; exit $status"""
    seeds = write_seeds(tmp_path, ["COUNT", "ID", "TWICE", "SHOW ."], ["ABORT"])
    arguments = ("fuzz", *seeds, "-o", "disk/out", "--time", "3m", "--", program)
    result = backtalk(*arguments, cwd=tmp_path, expect=2, wrapper=(*IN_NAMESPACE, script))
    assert "disk is full" in result.stderr
    assert "--resume disk/out" in result.stderr
    assert backtalk_json("findings", tmp_path / "saved")[0]["title"].startswith("SIGABRT")
    backtalk("fuzz", "--resume", "saved", "--execs", 100, cwd=tmp_path, expect=1)
