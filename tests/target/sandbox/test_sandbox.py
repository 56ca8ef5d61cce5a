import os
import pwd
import socket
from pathlib import Path

import pytest

from backtalk._model.errors import SetupError
from tests.support import (
    backtalk,
    case,
    in_worker,
    replies,
    run_cases,
    target_for,
    tree,
    write_seeds,
)

pytestmark = [pytest.mark.live, pytest.mark.both_users]

READ_ONLY = "550 Read-only file system"


def ask(target, *requests):
    return replies(run_cases(target, "restart", [case(*requests)])[0])


def view_of_the_server(server):
    from backtalk._target.server.process import Start

    server.start(Start())
    process = Path(f"/proc/{server.acceptor.process}")
    return {
        "interfaces": [line.split(":")[0].strip() for line in lines(process / "net/dev")[2:]],
        "routes": lines(process / "net/route")[1:],
        "namespaces": {path.name: os.readlink(path) for path in (process / "ns").iterdir()},
        "capabilities": next(x.split()[1] for x in lines(process / "status") if "CapEff" in x),
        "user": pwd.getpwuid(os.getuid()).pw_uid,
        "host": socket.gethostbyname(socket.gethostname()),
    }


def lines(path):
    return path.read_text().splitlines()


def test_the_server_has_only_loopback_and_namespaces_of_its_own(program, tmp_path):
    view = in_worker(target_for(program, tmp_path, uid=4321), view_of_the_server)
    # Some kernels put an unconfigured tunnel device into every network namespace.
    tunnels = {"sit0", "tunl0", "ip6tnl0", "gre0", "gretap0", "erspan0", "ip_vti0", "ip6_vti0"}
    assert set(view["interfaces"]) - tunnels == {"lo"}
    assert [route.split()[:2] for route in view["routes"]] == [["lo", "000000E0"]], "multicast"
    for name in ("user", "net", "mnt", "pid", "ipc", "uts"):
        assert view["namespaces"][name] != os.readlink(f"/proc/self/ns/{name}")
    assert int(view["capabilities"], 16) == 1 << 18, "chroot, and nothing else"
    assert (view["user"], view["host"]) == (4321, "127.0.0.1")


def test_the_servers_id_is_the_callers_but_never_root_unasked(program, tmp_path):
    expected = f"211 {os.getuid()} {os.getgid()}" if os.getuid() else "211 1000 1000"
    assert ask(target_for(program, tmp_path), "ID") == [expected]
    assert ask(target_for(program, tmp_path, uid=0), "ID") == ["211 0 0"]


@pytest.mark.parametrize("uid", [None, 0])
def test_only_the_working_directory_and_data_are_writable(program, tmp_path, uid):
    for name in ("work", "data", "other"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
    before = tree(tmp_path)
    target = target_for(program, tmp_path / "work", data=(tmp_path / "data",), uid=uid)
    assert ask(
        target,
        *("REMOVE file", "REMOVE ../data/file", "REMOVE ../other/file", "SHOW ../other/file"),
        *("WRITE ../new text", "WRITE /dev/null text", "WRITE /dev/new text"),
    ) == ["250 done", "250 done", READ_ONLY, "211 644 other", READ_ONLY, "250 done", READ_ONLY]
    assert tree(tmp_path) == before


def test_the_server_sees_no_disks_and_nothing_of_the_hosts_run(program, tmp_path):
    devices, run = ask(target_for(program, tmp_path), "SHOW /dev", "SHOW /run")
    assert devices.split()[2:] == [
        *("fd", "full", "null", "ptmx", "pts", "random", "shm"),
        *("stderr", "stdin", "stdout", "tty", "urandom", "zero"),
    ]
    assert run == "211 755"


def test_a_large_working_directory_is_read_only(program, tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.truncate(1 << 30)
    assert ask(target_for(program, tmp_path), "REMOVE large") == [READ_ONLY]
    shown = backtalk("check", *write_seeds(tmp_path, ["ID"]), "--", program, cwd=tmp_path).stdout
    assert "too large to copy" in shown


def test_campaign_folders_are_left_out_of_the_copy(program, tmp_path):
    seeds = write_seeds(tmp_path, ["COUNT"])
    backtalk("fuzz", *seeds, "--execs", 1, "--", program, cwd=tmp_path)
    assert ask(target_for(program, tmp_path), "SHOW .")[0].split()[2:] == ["seeds"]


def test_a_campaign_that_creates_and_deletes_files_leaves_the_host_alone(program, tmp_path):
    for name in ("work", "data", "other"):
        (tmp_path / name / "folder").mkdir(parents=True)
        (tmp_path / name / "file").write_text(name)
    requests = ["WRITE new text", "REMOVE file", "REMOVE folder", "RENAME ../data/file ../data/x"]
    seeds = write_seeds(tmp_path / "work", [*requests, "REMOVE ../other/file", "MKDIR ../other/x"])
    folders = [tmp_path / name for name in ("work", "data", "other")]
    before = list(map(tree, folders))
    options = ("--data", "../data", "-o", "../out", "--execs", 1500, "--seed", 1)
    played = backtalk("check", *seeds, *options[:2], "--", program, cwd=tmp_path / "work")
    assert "states: 220 250 250 250 250 550 550" in played.stdout
    backtalk("fuzz", *seeds, *options, "--", program, cwd=tmp_path / "work", expect=(0, 1))
    assert list(map(tree, folders)) == before


NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


def private_folder(folder, owner=NOBODY):
    (folder / "inner").mkdir(parents=True)
    (folder / "inner/file").write_text("kept")
    (folder / "link").symlink_to("inner/file")
    for path, mode in ((folder / "inner/file", 0o600), (folder / "inner", 0o700), (folder, 0o700)):
        path.chmod(mode)
        os.chown(path, owner, owner)
    return folder


@needs_root
@pytest.mark.parametrize(("place", "is_named"), [("..", True), (".", True), (".", False)])
def test_root_gets_a_copy_of_another_users_folder(program, tmp_path, place, is_named):
    (work := tmp_path / "work").mkdir()
    data = private_folder((work / place).resolve() / "data")
    other = private_folder(tmp_path / "other")
    before = tree(tmp_path)
    target = target_for(program, work, data=(data,) * is_named)
    requests = f"SHOW {data}/link", f"REMOVE {data}/inner/file", f"SHOW {other}/inner/file"
    shown, removed, beside = ask(target, *requests)
    assert (shown.split()[-1], removed, beside) == ("kept", "250 done", "550 Permission denied")
    assert tree(tmp_path) == before


@needs_root
def test_a_data_folder_behind_another_users_is_an_error_whose_fix_works(program, tmp_path):
    (work := tmp_path / "work").mkdir()
    home = private_folder(tmp_path / "home")
    with pytest.raises(SetupError, match=f"Give --data {home},"):
        ask(target_for(program, work, data=(home / "inner",)), "ID")
    assert ask(target_for(program, work, data=(home,)), f"SHOW {home}/inner/file") == [
        "211 600 kept"
    ]


@pytest.mark.skipif(os.geteuid() == 0, reason="root may read everything")
def test_what_the_user_may_not_read_is_never_left_out_in_silence(program, tmp_path):
    arguments = "check", *write_seeds(tmp_path, ["ID"]), "--executor", "restart"
    (closed := tmp_path / "data/closed").mkdir(parents=True)
    closed.chmod(0)
    try:
        shown = backtalk(*arguments, "--", program, cwd=tmp_path).stdout
        assert f"warning: Your user may not read {closed}" in shown
        refused = backtalk(*arguments, "--data", "data", "--", program, cwd=tmp_path, expect=2)
        assert f"Cannot copy {closed}" in refused.stderr
    finally:
        closed.chmod(0o700)
