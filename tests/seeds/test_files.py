"""Seeds, dictionaries and times, as people really write them."""

import codecs

import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st

from backtalk._cli.options.common import parse_duration
from backtalk._model.errors import SetupError
from backtalk._seeds.dictionary import load_dictionary, parse_dictionary
from backtalk._seeds.load import load_seeds
from tests.support import PROTOCOLS

SAVED_AS = {
    "lf": lambda text: text.replace(b"\r\n", b"\n"),
    "cr": lambda text: text.replace(b"\r\n", b"\r"),
    "cr-cr-lf": lambda text: text.replace(b"\r\n", b"\r\r\n"),
    "mixed": lambda text: text.replace(b"\r\n", b"\n", 1),
    "bom": lambda text: codecs.BOM_UTF8 + text,
    "utf-16": lambda text: text.decode().encode("utf-16"),
    "no-last-line-end": lambda text: text.rstrip(),
    "blank-lines-around": lambda text: b"\r\n" + text + b"\r\n\r\n",
    "dos-end-mark": lambda text: text + b"\x1a",
}
SEEDS = {
    "ftp": b"".join(PROTOCOLS["ftp"].seeds[1]),
    "rtsp": b"".join(PROTOCOLS["rtsp"].seeds[1]),
    "lines": "DATA\r\nSubject: café\r\n\r\nbody\r\n.\r\n".encode(),
}
DICTIONARY = b'# verbs\r\nuser="USER"\r\n\r\n  deep@2 = "a\\\\b\\"c"\r\n"\\x00\\xFf" # note\r\n'


def cases(path, protocol="ftp", notify=lambda notice: None):
    return [entry.case for entry in load_seeds(path, PROTOCOLS[protocol], notify)]


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=list(SAVED_AS))
@pytest.mark.parametrize("protocol", SEEDS)
def test_a_seed_reads_the_same_however_it_was_saved(tmp_path, protocol, save):
    (tmp_path / "seed").write_bytes(save(SEEDS[protocol]))
    assert cases(tmp_path / "seed", protocol) == [PROTOCOLS[protocol].split(SEEDS[protocol])]


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=list(SAVED_AS))
def test_a_dictionary_reads_the_same_however_it_was_saved(save):
    assert parse_dictionary(save(DICTIONARY), "d") == [b"USER", b'a\\b"c', b"\0\xff"]


@pytest.mark.parametrize("protocol", ["ftp", "rtsp"])
def test_spaces_at_line_ends_do_not_change_a_request(tmp_path, protocol):
    clean = b"".join(PROTOCOLS[protocol].seeds[0])
    (tmp_path / "seed").write_bytes(clean.replace(b"\r\n", b" \r\n") + b"\t\r\n")
    assert cases(tmp_path, protocol) == [PROTOCOLS[protocol].split(clean)]


def test_litter_and_empty_files_in_a_folder_are_passed_over(tmp_path):
    (tmp_path / "sub").mkdir()
    files = {"a": b"NOOP\n", "sub/b": b"PWD\n", "a~": b"X\n", ".DS_Store": b"\0", "empty": b" \n"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    notices = []
    assert cases(tmp_path, notify=notices.append) == list(
        map(PROTOCOLS["ftp"].split, [b"NOOP\r\n", b"PWD\r\n"])
    )
    assert "'empty'" in notices[0].text


def test_aflnets_replayable_files_keep_their_boundaries(tmp_path):
    (tmp_path / "id:000001").write_bytes(b"\6\0\0\0NOOP\r\n\3\0\0\0PWD")
    requests = [step.message.with_defaults() for step in cases(tmp_path)[0]]
    assert requests == [b"NOOP\r\n", b"PWD"]


@pytest.mark.parametrize(
    ("content", "problem"),
    [(b"\xd4\xc3\xb2\xa1rest", "is cut short"), (b"A\n" * 10_001, "more than 10,000 requests")],
    ids=["pcap", "long"],
)
def test_what_is_no_seed_is_named(tmp_path, content, problem):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(SetupError, match=problem):
        cases(tmp_path)


@pytest.mark.parametrize("line", [b"USER", b'a="open', b'"\\q"', b'"\\x4"', b'a b="c"', b'"a\\"'])
def test_a_broken_dictionary_line_is_named(line):
    with pytest.raises(SetupError, match=r"d\.dict, line 2"):
        parse_dictionary(b'"fine"\n' + line, "d.dict")


@given(st.lists(st.binary(min_size=1), max_size=5))
def test_any_token_survives_the_dictionary_format(tokens):
    text = "".join('name="' + "".join(f"\\x{byte:02x}" for byte in t) + '"\n' for t in tokens)
    assert parse_dictionary(text.encode(), "d") == tokens


@given(st.text('"\\x0a=@# \n', max_size=30))
def test_a_dictionary_is_read_or_refused_by_line(text):
    try:
        assert len(parse_dictionary(text.encode(), "d")) <= text.count('"') // 2
    except SetupError as error:
        assert error.problem.startswith("d, line ")  # noqa: PT017


def test_a_folder_holds_one_token_a_file(tmp_path):
    (tmp_path / "a").write_bytes(b'"as is"\n')
    assert load_dictionary(tmp_path) == [b'"as is"\n']


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), ("90s", 90), ("5m", 300), ("1h30m", 5400), ("250ms", 0.25), ("1.5 H", 5400)],
)
def test_times(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "0", "-5", "soon", "1h30", "5 weeks", "1,5m"])
def test_what_is_no_time_is_refused(text):
    with pytest.raises(typer.BadParameter):
        parse_duration(text)
