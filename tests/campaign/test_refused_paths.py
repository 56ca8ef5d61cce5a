from types import SimpleNamespace

import pytest

from backtalk._target.server.startup_errors import refused


@pytest.mark.parametrize("path", ["/proc/self/oom_score_adj", "/sys/fs/cgroup/x", "/dev/log"])
def test_no_copy_of_the_kernels_files_is_advised(path, tmp_path):
    def advice(*paths):
        return refused(
            SimpleNamespace(sandbox=True), SimpleNamespace(paths=paths, uids=(), gids=()), ()
        )

    assert advice(path) is None
    assert advice(path, f"{tmp_path}/log")[1].startswith(f"Give --data {tmp_path} for")
