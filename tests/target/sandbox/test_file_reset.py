"""No case sees the files of an earlier one, and the host sees those of none."""

import os
from random import Random

import pytest

from tests.support import EXECUTORS, case, replies, run_cases, target_for, tree

pytestmark = [
    pytest.mark.live,
    pytest.mark.both_users,
    pytest.mark.parametrize("executor", EXECUTORS),
]


@pytest.fixture
def play(executor, program, tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "docs/old").mkdir(parents=True)
    (tmp_path / "docs/old/a").write_text("alpha")
    (tmp_path / "docs/b").write_text("beta")
    (tmp_path / "docs/b").chmod(0o640)
    (tmp_path / "input").write_text("0123")
    os.utime(tmp_path / "docs/b", (1000, 1000))
    os.utime(tmp_path / "docs", (2000, 2000))
    before = tree(tmp_path)

    def play(*cases, traits=(), prefix=0):
        # Filling the disk takes seconds where fresh memory is slow.
        target = target_for(program, tmp_path, *traits, timeout_s=30)
        outcomes = run_cases(target, executor, cases, prefix)
        assert tree(tmp_path) == before
        return [replies(outcome) for outcome in outcomes]

    return play


LOOK = case(
    "SHOW docs", "SHOW docs/b", "SHOW docs/old", "SHOW docs/old/a", "TIME docs/b", "TIME docs"
)
PRISTINE = ["211 755 b old", "211 640 beta", "211 755 a", "211 644 alpha", "211 1000", "211 2000"]
DAMAGE = [
    ("WRITE docs/new text", "MKDIR docs/old/sub", "WRITE docs/old/sub/c text"),
    ("WRITE docs/b changed", "APPEND docs/old/a more"),
    ("REMOVE docs/old/a", "REMOVE docs/old", "REMOVE docs/b", "REMOVE docs"),
    ("RENAME docs/old moved", "WRITE moved/a changed", "RENAME docs/b docs/old"),
    ("RENAME docs gone", "SYMLINK root docs", "WRITE docs/b elsewhere"),
    ("CHMOD docs/b 777", "CHMOD docs/old 0"),
    ("LINK docs/b root/twin", "WRITE root/twin changed", "REMOVE root/twin"),
    ("MAP docs/b X",),
    ("CD docs", "NEST"),
    ("WRITE docs/b", "REMOVE docs/old/a", "FILL root/full"),
]


def test_every_kind_of_damage_is_undone(play):
    results = play(*[each for requests in DAMAGE for each in (case(*requests), LOOK)])
    assert {reply for damage in results[::2] for reply in damage} == {"250 done"}
    assert results[1::2] == [PRISTINE] * len(DAMAGE)


def test_the_fresh_folders_are_reset(play):
    paths = [f"{folder}/made" for folder in ("/tmp", "/run", "/dev/shm", "/var/log", "/var/spool")]
    made, seen = play(case(*(f"MKDIR {p}" for p in paths)), case(*(f"SHOW {p}" for p in paths)))
    assert made == ["250 done"] * len(paths)
    assert seen == ["550 No such file or directory"] * len(paths)


def test_files_are_reset_inside_a_chroot(play):
    each = case("CHROOT docs", "SHOW /", "WRITE /new text", "REMOVE /b", "SHOW /")
    expected = ["250 done", "211 755 b old", "250 done", "250 done", "211 755 new old"]
    assert play(each, each, each, prefix=1) == [expected] * 3


def test_open_files_keep_their_inodes_and_offsets(play):
    use = case("LOG one", "NEXT", "LOG two", "NEXT", "NAMELESS", "SHOW log")
    unlink = use[:2] + case("REMOVE log", "RENAME input log")
    first, _, second, third = play(use, unlink, use, use, traits=["files"], prefix=2)
    assert first == ["250 done", "211 0", "250 done", "211 1", "211 1", "211 644 startonetwo"]
    assert second == third == first


def test_a_file_that_the_prefix_made_lasts_as_long_as_the_prefix(play):
    made = case("WRITE made prefix", "SHOW made", "APPEND made more", "REMOVE made")
    other = case("REMOVE docs/b", "SHOW made", "SHOW docs/b")
    results = play(made, made, other, made, case("COUNT") + LOOK, prefix=1)
    assert results[0] == results[1] == results[3]
    assert results[0][1] == "211 644 prefix"
    assert results[2][1:] == ["550 No such file or directory"] * 2
    assert results[4][1:] == PRISTINE


@pytest.mark.parametrize(("traits", "first"), [(["rooted"], "COUNT"), ([], "CD root")])
def test_a_deleted_root_folder_comes_back(play, traits, first):
    remove, use = case(first, "REMOVE ../root"), case(first, "WRITE new text", "SHOW ../root")
    results = play(remove, use, remove, use, traits=traits, prefix=1)
    assert [result[1:] for result in results] == [["250 done"], ["250 done", "211 755 new"]] * 2


def test_a_sparse_file_in_the_prefix_takes_no_room(play):
    each = case("GROW docs/b end", "SIZE docs/b", "SHOW docs/b", "WRITE docs/b short")
    expected = ["250 done", f"211 {2**32 + 3}", "211 640 beta", "250 done"]
    assert play(each, each, prefix=1) == [expected] * 2


def test_random_damage_gives_what_a_new_sandbox_gives(play, program, tmp_path):
    rng = Random(1)
    paths = ["docs", "docs/b", "docs/old", "docs/old/a", "docs/x", "x", "x/b", "log", "root"]
    verbs = ["WRITE", "APPEND", "MKDIR", "REMOVE", "REMOVE", "RENAME", "RENAME", "LINK", "LOG"]

    def damage():
        return case(*(" ".join([rng.choice(verbs), *rng.sample(paths, 2)]) for _ in range(6)))

    look = case("SHOW .", *(f"SHOW {path}" for path in paths))
    cases = [prefix + damage() + look for prefix in [damage() for _ in range(25)] for _ in range(3)]
    results = play(*cases, traits=["files"], prefix=6)
    target = target_for(program, tmp_path, "files")
    for result, expected in zip(results, run_cases(target, "restart", cases), strict=True):
        assert result == replies(expected), [each.sent for each in expected.exchanges]
    assert results[-1] == replies(run_cases(target, "restart", cases[-1:])[0])
