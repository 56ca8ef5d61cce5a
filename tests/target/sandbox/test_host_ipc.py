"""The host's sockets and pipes, with mocks in their place."""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from backtalk._model.errors import SetupError
from backtalk._target.executors.restart import RestartExecutor
from backtalk._target.sandbox import libc
from backtalk._workers.process import run_job
from tests.support import (
    PROGRAMS,
    backtalk,
    case,
    compile_program,
    in_worker,
    replies,
    run_cases,
    target_for,
    write_seeds,
)

pytestmark = [pytest.mark.live, pytest.mark.both_users]

DONE = "200 done"
WAYS = {"STREAM": "db", "DATAGRAM": "log", "SENDTO": "log", "SENDMSG": "log", "PIPE": "pipe"}
EVERYTHING = {"db": b"query", "log": b"query" * 3, "pipe": b"query"}
NOTHING = dict.fromkeys(EVERYTHING, b"")


class Services:
    """A database's socket, a log's socket and a pipe."""

    def __init__(self, folder, stack):
        self.paths = tuple(folder / name for name in EVERYTHING)
        self._db, self._log = (
            stack.enter_context(socket.socket(socket.AF_UNIX, kind | socket.SOCK_NONBLOCK))
            for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM)
        )
        self._db.bind(str(folder / "db"))
        self._db.listen()
        self._log.bind(str(folder / "log"))
        os.mkfifo(folder / "pipe")
        self.pipe = os.open(folder / "pipe", os.O_RDWR | os.O_NONBLOCK)
        stack.callback(os.close, self.pipe)

    def received(self):
        def query():
            with self._db.accept()[0] as client:
                return client.recv(99)

        readers = query, lambda: self._log.recv(99), lambda: os.read(self.pipe, 99)
        found = dict(NOTHING)
        for name, read in zip(found, readers, strict=True):
            with suppress(BlockingIOError):
                while True:
                    found[name] += read()
        return found


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("bin"), PROGRAMS / "forwarding.c"
    return {
        "dynamic": compile_program(folder / "dynamic", source),
        "static": compile_program(folder / "static", source, "-static", compiler="cc"),
    }


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def new_folder(stack):
    """With a path that is short enough for a socket."""
    return lambda parent="/var/tmp": Path(
        stack.enter_context(tempfile.TemporaryDirectory(dir=parent))
    )


def requests_to(folder):
    return [f"{way} {folder}/{name}" for way, name in WAYS.items()]


def ask(target, *requests):
    return replies(run_cases(target, "restart", [case(*requests)])[0])


@pytest.mark.parametrize("build", ["dynamic", "static"])
@pytest.mark.parametrize("parent", ["/var/tmp", "/tmp", "/dev/shm"])
def test_only_what_is_shared_gets_requests(servers, tmp_path, stack, new_folder, build, parent):
    services = Services(folder := new_folder(parent), stack)
    answers = ask(target_for(servers[build], tmp_path), *requests_to(folder))
    assert len(answers) == len(WAYS)
    assert DONE not in answers
    assert services.received() == NOTHING
    ask(target_for(servers[build], tmp_path, share=services.paths), *requests_to(folder))
    assert services.received() == EVERYTHING


def test_sharing_one_socket_shares_no_other(servers, tmp_path, stack, new_folder):
    services = Services(folder := new_folder(), stack)
    ask(target_for(servers["dynamic"], tmp_path, share=(folder / "db",)), *requests_to(folder))
    assert services.received() == NOTHING | {"db": b"query"}


def test_sharing_the_root_leaves_files_read_only(servers, tmp_path, stack, new_folder):
    services = Services(folder := new_folder(), stack)
    target = target_for(servers["dynamic"], tmp_path, share=(Path("/"),))
    answers = ask(target, *requests_to(folder), f"MKFIFO {folder}/new")
    assert (services.received(), answers[-1]) == (EVERYTHING, "200 Read-only file system")


@pytest.mark.parametrize("role", ["directory", "large directory", "data"])
@pytest.mark.parametrize("parent", ["/var/tmp", "/dev/shm"])
def test_the_servers_folders_are_no_way_out(servers, tmp_path, stack, new_folder, role, parent):
    services = Services(folder := new_folder(parent), stack)
    with (folder / "file").open("wb") as file:
        file.truncate(1 << 30 if role == "large directory" else 0)
    place, data = (tmp_path, (folder,)) if role == "data" else (folder, ())
    for share, expected in (((), NOTHING), (services.paths, EVERYTHING)):
        ask(target_for(servers["static"], place, data=data, share=share), *requests_to(folder))
        assert services.received() == expected


class _AfterTheStart:
    """A job that lets the test act once the sandbox stands."""

    def __init__(self, folder):
        self.folder = folder

    def run(self, server, link):
        link.emit("built")
        while not (self.folder / "ready").read_text():
            os.sched_yield()
        return replies(RestartExecutor(server.process).run(case(*requests_to(self.folder))))


@pytest.mark.parametrize("is_shared", [False, True])
def test_those_made_later_are_reached_only_in_a_shared_folder(
    servers, tmp_path, stack, new_folder, is_shared
):
    folder, services = new_folder(), []
    (folder / "ready").touch()

    def start_services(event):
        services.append(Services(folder, stack))
        (folder / "ready").write_text("yes")

    target = target_for(servers["static"], tmp_path, share=(folder,) * is_shared)
    answers = run_job(target, _AfterTheStart(folder), start_services)
    assert answers[0] == (DONE if is_shared else "200 Connection refused")
    assert services[0].received() == (EVERYTHING if is_shared else NOTHING)


def test_nothing_is_taken_from_a_pipe_of_the_host(servers, tmp_path, stack, new_folder):
    services = Services(folder := new_folder(), stack)
    os.write(services.pipe, b"mine")
    answers = ask(target_for(servers["static"], tmp_path), f"TAKE {folder}/pipe")
    assert answers == ["200 Resource temporarily unavailable"]
    assert services.received()["pipe"] == b"mine"


def _through_the_worker(server, folder):
    ways = ["/proc/1/root", "/proc/self/root", *(f"/proc/1/fd/{n}" for n in range(3, 24))]
    requests = [f"STREAM {way}{folder}/db" for way in ways]
    # The working directory stays outside the new root, from where `..` is not held back.
    requests += ["CHROOT /usr", f"STREAM {'../' * 12}{folder}/db"]
    return replies(RestartExecutor(server).run(case(*requests)))


@pytest.mark.parametrize("uid", [None, 0])
def test_neither_proc_nor_chroot_leads_to_the_host(servers, tmp_path, stack, new_folder, uid):
    services = Services(folder := new_folder(), stack)
    answers = in_worker(
        target_for(servers["static"], tmp_path, uid=uid), _through_the_worker, folder
    )
    assert answers[:2] == ["200 Permission denied", "200 Connection refused"]
    assert answers[-2:] == [DONE, "200 Connection refused"]
    assert services.received() == NOTHING


def _as_stored_python(server, folder):
    descriptors = [libc.path_of(fd) for fd in range(3, 64)]
    for way in ("", *descriptors, *(f"{each}/.." for each in descriptors), server.files._host):
        with socket.socket(socket.AF_UNIX) as client, suppress(OSError):
            client.connect(f"{way}{folder}/db")
            client.send(b"query")
    with pytest.raises(PermissionError):
        libc.mount("none", "/usr", "tmpfs")


def test_the_worker_is_as_confined_as_the_server(servers, tmp_path, stack, new_folder):
    services = Services(folder := new_folder(), stack)
    in_worker(target_for(servers["static"], tmp_path, uid=0), _as_stored_python, folder)
    assert services.received() == NOTHING


def test_a_folder_with_a_mount_in_it_is_shown_and_cut_off(servers, stack, new_folder):
    services = Services(folder := new_folder(), stack)
    (mounted := folder / "a b,c:d").mkdir()
    (folder / "link").symlink_to("server")
    (folder / "server").write_bytes(servers["static"].read_bytes())
    (folder / "server").chmod(0o755)
    script = f'mount -t tmpfs none "$0" && ln -s {folder}/link "$0/run" && exec "$@"'
    wrapper = ("unshare", "-Urm", "sh", "-c", script, mounted)
    seeds = write_seeds(work := new_folder(), requests_to(folder))
    backtalk("check", *seeds, "--", mounted / "run", cwd=work, wrapper=wrapper)
    assert services.received() == NOTHING
    share = ("--share", folder / "pipe")
    backtalk("check", *seeds, *share, "--", mounted / "run", cwd=work, wrapper=wrapper)
    assert b"query" in services.received()["pipe"]


@pytest.mark.parametrize("folder", [".", "/tmp", "/run"])
def test_the_server_keeps_its_own_sockets_and_pipes(servers, tmp_path, folder):
    requests = [f"{way} {folder}/own.socket" for way in ("LISTEN", "STREAM")]
    requests += [f"{way} {folder}/own.pipe" for way in ("MKFIFO", "HOLD", "PIPE", "TAKE")]
    assert ask(target_for(servers["dynamic"], tmp_path), *requests) == [DONE] * 6


def test_a_shared_link_works_by_both_names(servers, tmp_path, stack, new_folder):
    services = Services(folder := new_folder(), stack)
    links = new_folder("/dev/shm")
    (links / "folder").symlink_to(folder)
    (links / "db").symlink_to("folder/db")
    target = target_for(servers["dynamic"], tmp_path, share=(links / "db",))
    assert ask(target, f"STREAM {links}/db", f"STREAM {folder}/db") == [DONE] * 2
    assert services.received()["db"] == b"query" * 2


def test_a_case_cannot_take_a_shared_socket_from_the_next(servers, stack, new_folder):
    (folder := new_folder() / "run").mkdir()
    services = Services(folder, stack)
    target = target_for(servers["dynamic"], folder.parent, share=services.paths)
    outcomes = run_cases(target, "fork", [case("MOVE run", "MOVE run/db"), case("STREAM run/db")])
    assert replies(outcomes[1]) == [DONE]


@pytest.mark.parametrize(
    ("name", "problem"),
    [("missing", "No such file"), ("file", "not a Unix socket"), (".", "has its own folder")],
)
def test_what_cannot_be_shared_is_refused(servers, tmp_path, name, problem):
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match=problem):
        ask(target_for(servers["dynamic"], tmp_path, share=(tmp_path / name,)), "VSOCK")


def test_no_socket_leads_to_a_virtual_machines_host(servers, tmp_path):
    answers = ask(target_for(servers["static"], tmp_path), "VSOCK")
    assert answers == ["200 Address family not supported by protocol"]


_WITH_A_KEY = """
import os, sys
from backtalk._target.sandbox import libc as linux
linux.join_new_keyring()
linux.checked(linux.libc.syscall(217 if linux.IS_ARM else 248, b"user", b"mock", b"x", 1, -3))
os.execv(sys.argv[1], sys.argv[1:])
"""


def test_the_callers_keys_are_out_of_reach(servers, tmp_path):
    wrapper = (sys.executable, "-c", _WITH_A_KEY)
    if subprocess.run([*wrapper, "/bin/true"], capture_output=True).returncode:
        pytest.skip("this system has no keyrings")
    seeds = write_seeds(tmp_path, ["KEY mock"])
    shown = backtalk("check", *seeds, "--", servers["static"], cwd=tmp_path, wrapper=wrapper)
    assert "Required key not available" in shown.stdout


@pytest.mark.parametrize(
    ("build", "parent", "ways"),
    [
        ("dynamic", "/var/tmp", {"STREAM": "db", "SENDTO": "log", "PIPE": "pipe"}),
        ("dynamic", "/dev/shm", {"SENDMSG": "log", "STREAM": "missing"}),
        ("static", "/var/tmp", {"HOLD": "pipe"}),
    ],
)
def test_check_names_what_was_cut_off(servers, stack, new_folder, build, parent, ways):
    Services(folder := new_folder(parent), stack)
    seeds = write_seeds(work := new_folder(), [f"{way} {folder}/{n}" for way, n in ways.items()])
    flags = " ".join(f"--share {folder}/{name}" for name in ways.values() if name != "missing")
    for given in ([], flags.split()):
        result = backtalk("check", *seeds, *given, "--", servers[build], cwd=work)
        text = " ".join((result.stdout + result.stderr).split())
        assert (f"Give {flags} if" in text) == ("It tried to" in text) == (not given)


def test_a_pipe_that_holds_up_the_start_is_named(servers, stack, new_folder):
    Services(folder := new_folder(), stack)
    options = *write_seeds(work := new_folder(), ["VSOCK"]), "--startup-timeout", 2
    pipe = os.path.relpath(folder / "pipe", work)
    result = backtalk("check", *options, "--", servers["static"], pipe, cwd=work, expect=2)
    assert f"Give --share {folder}/pipe" in " ".join(result.stderr.split())


def test_a_folder_that_no_overlay_can_show_is_empty_unless_shared(servers, new_folder):
    # The kernel stacks no more than two overlays.
    script = """cd "$0" && mount -t tmpfs none . && cd "$0" && mkdir a b c d && mkfifo a/pipe &&
        mount -t overlay none -o lowerdir=a:b c && mount -t overlay none -o lowerdir=c:b d &&
        cd "$1" && shift && exec "$@" """
    folder, work = new_folder(), new_folder()
    wrapper = ("unshare", "-Urm", "sh", "-c", script, folder, work)
    options = write_seeds(work, [f"PIPE {folder}/d/pipe"])
    for share, answer in (((), "No such file"), (("--share", folder / "d"), "No such device")):
        arguments = *options, *share, "--", servers["static"]
        shown = backtalk("check", *arguments, cwd=work, wrapper=wrapper).stdout
        assert answer in shown
        assert (f"{folder}/d, which no overlay" in " ".join(shown.split())) == (not share)
