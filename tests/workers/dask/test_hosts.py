"""What each host is given to do, and which hosts are given nothing."""

import os
import re
import shutil
import signal
import sys

import pytest

from tests.support import PROGRAMS, compile_program, wait_until
from tests.support.dask_lab import ended, fuzzing_on, interrupted, said, words, workers_on
from tests.support.descriptions import VAULT

pytestmark = pytest.mark.servers


def after(script):
    """Python, in mounts of its own that the script has changed."""
    return ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "-", sys.executable]


def test_each_unfit_host_is_named_and_the_campaign_goes_on(lab, tmp_path, python_without_backtalk):
    lab.scheduler()
    (lab.folder / "server.conf").write_text("as here")
    lab.target.append("server.conf")
    good = lab.host("good")
    lab.worker(
        good,
        python=after(f"mount --bind {lab.folder}/checked {lab.folder}/server.conf"),
        environment={"ASAN_OPTIONS": "verbosity=1"},
    )
    campaign = lab.fuzz()
    said(campaign, "execs")
    for name in ("server.conf", "ASAN_OPTIONS"):
        assert f"On good, {name} is not as it is here" in words(campaign)

    metadata = tmp_path / "earlier" / "backtalk-0.0.9.dist-info" / "METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text("Name: backtalk\nVersion: 0.0.9\n")
    no_namespaces = after("echo 0 >/proc/sys/user/max_user_namespaces")
    unfit = {
        "rebuilt": (
            after(f"mount --bind {lab.folder}/checked {lab.folder}/server"),
            r"Its \./server is another build: the SHA-256 begins \w{12} there",
        ),
        "older": (
            ["env", f"PYTHONPATH={tmp_path}/earlier", sys.executable],
            r"It has backtalk 0\.0\.9 \(source \w{8}\), and this is ",
        ),
        "bare": (python_without_backtalk, r"It has no backtalk\. Install"),
        "empty": (after(f"mount -t tmpfs none {lab.folder}"), r"It has no readable \S+/server\."),
        "homeless": (after(f"mount -t tmpfs none {tmp_path}"), "It lacks the working directory"),
        # The limit is that of a user namespace which this worker alone is in.
        "locked": (["unshare", "--map-root-user", *no_namespaces], "This system does not allow"),
    }
    for name, (python, _) in unfit.items():
        lab.worker(lab.host(name), python=python)
    for name, (_, problem) in unfit.items():
        who = r"tcp://\S+" if name == "bare" else rf"{name} \(\S+\)"
        said(campaign, rf"The Dask worker {who} cannot be used\. {problem}")
    lab.wait_for_a_find(campaign, good)
    assert re.findall(r"runs on (\w+)", interrupted(campaign, 0)) == ["good"]


def test_a_campaign_that_cannot_begin_says_why_and_leaves_no_folder(lab):
    lab.scheduler()
    campaign = lab.fuzz()
    said(campaign, "has no workers. Waiting for one to join")
    shutil.copy(lab.folder / "checked", lab.folder / "server")
    lab.worker(lab.host("alpha"))
    assert re.search(r"error: The Dask worker alpha \S+ cannot be used\. Its", ended(campaign, 2))
    assert not (lab.folder / "out").exists()


def cores_of_workers(host):
    watchdogs = [process for process, command in fuzzing_on(host).items() if "-m" in command]
    statuses = [(process / "status").read_text() for process in watchdogs]
    return {re.search(r"Cpus_allowed_list:\s*(\S+)", status)[1] for status in statuses}


def test_threads_and_processes_take_a_core_and_a_role_each(lab):
    lab.scheduler()
    alpha, beta = lab.host("alpha"), lab.host("beta")
    processes = lab.worker(alpha, "--nworkers", "2", "--nthreads", "1")
    campaign = lab.fuzz("--also-build", "./checked", "--also-method", "aflnet")
    said(campaign, "no thread left for the method aflnet")
    (finding,) = wait_until(lab.confirmed)
    assert finding[-1] == ("./checked",)
    cores = cores_of_workers(alpha)
    assert len(cores) == min(2, len(os.sched_getaffinity(0)))
    assert all(map(str.isdecimal, cores))

    lab.worker(beta, "--nthreads", "2", "--no-nanny")
    wait_until(lambda: lab.read("status").workers == 4)
    assert ["./checked"] not in fuzzing_on(beta).values()
    processes.end(signal.SIGTERM)
    # The one spare thread takes the role that is needed most, and the method keeps its worker.
    lab.wait_for_a_find(campaign, beta, after=4)
    said(campaign, "no thread left for --also-build ./checked")
    interrupted(campaign, 1)
    wait_until(lambda: not fuzzing_on(alpha) | fuzzing_on(beta))


def test_without_a_sandbox_a_host_has_one_worker_which_is_replaced_when_killed(lab):
    lab.scheduler()
    alpha = lab.host("alpha")
    lab.worker(alpha, "--nthreads", "2", "--no-nanny")
    campaign = lab.fuzz("--no-sandbox")
    lab.wait_for_a_find(campaign, alpha)
    assert workers_on(campaign, alpha, after=0) == [1]

    workers = [int(each.name) for each, command in fuzzing_on(alpha).items() if "-m" in command]
    alpha.run(["sh", "-c", f"kill -KILL {max(workers)}"])
    said(campaign, r"Worker 1 on alpha \S+ has ended, and another takes its place")
    lab.wait_for_a_find(campaign, alpha, after=1)
    interrupted(campaign, 0)
    wait_until(lambda: not fuzzing_on(alpha))


def test_a_description_travels_to_a_host_that_lacks_its_file(lab):
    compile_program(lab.folder / "vault", PROGRAMS / "vault.c")
    (description := lab.folder / "vault.py").write_text(VAULT["vault.py"])
    lab.target = ["--spec", description.name, "--timeout", "10s", "--", "./vault"]
    lab.scheduler()
    python = after(f"mount --bind /dev/null {description}")
    lab.worker(lab.host("alpha"), "--nthreads", "1", "--no-nanny", python=python)
    campaign = lab.fuzz("--seed", "1", "--execs", "50000", "--stop-on-finding")
    assert "SIGABRT in store" in ended(campaign, 1)
