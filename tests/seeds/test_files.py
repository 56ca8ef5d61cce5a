"""Seeds, dictionaries and descriptions, as people really write them."""

import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backtalk._model.errors import SetupError
from backtalk._seeds.dictionary import load_dictionary, parse_dictionary
from backtalk._seeds.files import name_and_source, read_text, read_toml
from tests.support import PROTOCOLS
from tests.support.descriptions import load
from tests.support.editors import SAVED_AS
from tests.support.seeds import load_seeds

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


TYPED = {
    "a.transcript": "# backtalk transcript\n> USER café\\r\\n\n# a note\n",
    "unnamed": "# backtalk transcript\n> USER café\\r\\n\n# a note\n",
    "a.dict": '# words\n"USER café\\r\\n"\n# a note\n',
    "a.spec": 's_initialize("USER")\ns_static("USER café\\r\\n")\n# a note\n',
    "a.py": "from backtalk.describe import *\n\n# a note\n"
    'DESCRIPTION = Description([Request("USER", "USER café\\r\\n")])',
}


def sent_from(path):
    if path.suffix == ".dict":
        return load_dictionary(path)[0]
    if path.suffix in (".spec", ".py"):
        return load(read_text(path, "--spec"), path.name).render("USER")
    return cases(path)[0][0].message.with_defaults()


@pytest.mark.parametrize("name", TYPED)
def test_text_is_utf8_or_what_its_byte_order_mark_says(tmp_path, name):
    marked = ("utf-8",) if name == "a.py" else ("utf-8", "utf-16-le", "utf-16-be")
    for data in (TYPED[name].encode(), *(f"\ufeff{TYPED[name]}".encode(each) for each in marked)):
        (tmp_path / name).write_bytes(data)
        assert sent_from(tmp_path / name) == "USER café\r\n".encode()


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("name", TYPED)
def test_a_stray_byte_is_refused_with_its_line(tmp_path, name, line_end):
    data = TYPED[name].replace("\n", line_end).encode()
    (tmp_path / name).write_bytes(data.replace(b"a note", b"a n\xf6te"))
    with pytest.raises(SetupError, match=f"{name}, line 3, is not valid UTF-8: .*0xf6") as caught:
        sent_from(tmp_path / name)
    assert "Save the file as UTF-8" in caught.value.fix


def test_a_suffix_may_be_in_capitals(tmp_path):
    (tmp_path / "own.PY").write_text("SEEDS = []")
    assert name_and_source(str(tmp_path / "own.PY")) == ("own.py", "SEEDS = []")
    (tmp_path / "A.TRANSCRIPT").write_text(r"> PWD\r\n")
    (tmp_path / "A.GZ").write_bytes(gzip.compress(b"PWD\r\n"))
    assert sent_from(tmp_path / "A.TRANSCRIPT") == sent_from(tmp_path / "A.GZ") == b"PWD\r\n"


def test_python_may_declare_its_encoding(tmp_path):
    (tmp_path / "a.py").write_bytes(f"# coding: cp1252\n{TYPED['a.py']}".encode("cp1252"))
    assert sent_from(tmp_path / "a.py") == "USER café\r\n".encode()


@pytest.mark.parametrize("data", [b"# coding: none", b"# coding: hex", "a = 1".encode("utf-16")])
def test_what_python_would_not_decode_is_refused(tmp_path, data):
    (tmp_path / "a.py").write_bytes(data)
    with pytest.raises(SetupError, match=r"a\.py, line 1 or 2"):
        read_text(tmp_path / "a.py", "-p")


def test_an_escape_in_a_description_leaves_the_other_characters_alone():
    description = load('s_initialize("M")\ns_static("é\\u20ac\\xff")')
    assert description.render("M") == "é€".encode() + b"\xff"


@pytest.mark.parametrize(
    ("data", "warnings"), [(b"caf\xe9 caf\xc3\xa9", 0), ("USER a\r\n".encode("utf-16"), 1)]
)
def test_a_raw_seed_is_never_decoded(tmp_path, data, warnings):
    (tmp_path / "seed").write_bytes(data)
    notices = []
    assert cases(tmp_path, "raw", notices.append) == [PROTOCOLS["raw"].case_of([data])]
    assert ["save it as UTF-8" in each.text for each in notices] == [True] * warnings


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


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_byte_order_mark_is_named_as_the_cause(tmp_path, encoding):
    cause, transcript = "UTF-16 without a byte-order mark", "# backtalk transcript\n> NOOP\n"
    for name, text, read in (
        ("a.transcript", transcript, cases),
        ("a.dict", '# verbs\n"USER"\n', load_dictionary),
        ("backtalk.toml", "port = 21\n", read_toml),
    ):
        (tmp_path / name).write_bytes(text.encode(encoding))
        with pytest.raises(SetupError) as raised:
            read(tmp_path / name)
        assert cause in raised.value.fix
    (tmp_path / "a.txt").write_bytes(transcript.encode(encoding))
    notices = []
    cases(tmp_path / "a.txt", notify=notices.append)
    assert [cause in each.text for each in notices] == [True]
