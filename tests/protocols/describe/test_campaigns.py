"""The manual's descriptions against the server that they describe."""

import zlib

import pytest

from tests.support import PROGRAMS, backtalk, backtalk_json, compile_program
from tests.support.descriptions import VAULT

pytestmark = pytest.mark.live

BUDGET = ("--execs", 50_000, "--stop-on-finding", "--seed", 1, "--keep-randomness", "-o", "out")


@pytest.fixture(scope="module")
def vault(tmp_path_factory):
    return compile_program(tmp_path_factory.mktemp("bin") / "vault", PROGRAMS / "vault.c")


@pytest.mark.parametrize(("file", "method"), [("vault.py", "spfuzz"), ("vault.spec", "auto")])
def test_a_fault_behind_a_length_a_crc_and_a_nonce_is_found(vault, tmp_path, file, method):
    (tmp_path / file).write_text(VAULT[file])
    (tmp_path / "backtalk.toml").write_text(f'spec = "{file}"')
    backtalk("fuzz", *BUDGET, "--method", method, "--", vault, cwd=tmp_path, expect=1)
    (finding,) = backtalk_json("findings", tmp_path / "out")
    assert finding["reproduced"] == finding["attempts"]
    (tmp_path / file).unlink()
    assert "SIGABRT in store" in backtalk("replay", "out", 1, cwd=tmp_path, expect=1).stdout


def test_a_recording_is_repaired_by_the_description(vault, tmp_path):
    frames = [each + zlib.crc32(each).to_bytes(4) for each in (b"\1\0\3bob", b"\2\0\x09qwertyuiz")]
    lines = ["> " + "".join(f"\\x{byte:02x}" for byte in frame) for frame in frames]
    (tmp_path / "seed.txt").write_text("\n".join(["# backtalk transcript", *lines, ""]))
    (tmp_path / "vault.spec").write_text(VAULT["vault.spec"])
    options = ("check", "-p", "raw", "-i", "seed.txt")
    shown = backtalk(*options, "--spec", "vault.spec", "--", vault, cwd=tmp_path).stdout
    assert "stale" not in shown
    assert "stale" in backtalk(*options, "--", vault, cwd=tmp_path).stdout
