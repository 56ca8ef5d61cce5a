import hashlib
import zlib
from random import Random

import pytest

from backtalk._model.errors import SetupError
from backtalk._protocols.describe.load import load_description
from tests.support.descriptions import MESSAGES, TRANSITIONS, VAULT, converse, load

TWO = """s_initialize("A")
s_string("7", name="n")
s_string("a b,c", name="text")
end
s_initialize("B")
s_string("0", name="x")
end
"""


@pytest.mark.parametrize(
    "retyped",
    [
        pytest.param(lambda text: text, id="plain"),
        pytest.param(lambda text: text.replace("\ns_", "\n \t s_"), id="indented"),
        pytest.param(lambda text: text.replace("'cmd'", "\u2018cmd\u2019"), id="from-a-pdf"),
        pytest.param(lambda text: text.replace(", ", ",  # why\n "), id="wrapped"),
        pytest.param(lambda text: text.replace("session.", "s_"), id="s_connect"),
        pytest.param(lambda text: text.replace("\nend", ""), id="no-end"),
    ],
)
@pytest.mark.parametrize("suffix", ["spec", "py"])
def test_the_papers_example(retyped, suffix):
    files = [(f"t.{suffix}", retyped(TRANSITIONS)), (f"m.{suffix}", retyped(MESSAGES))]
    description = load_description(files)
    assert description.paths == [("USER", "PORT")]
    assert converse(description, "USER", "PORT") == [
        b"USER anonymous\r\n",
        b"PORT 127,0,0,1,78,32\r\n",
    ]
    assert [each.weight for each in description.requests.values()] == [2, 1]
    assert description.commands == (b"USER", b"PORT")


@pytest.mark.parametrize("file", VAULT)
def test_the_manuals_examples(file):
    _, put = converse(load(VAULT[file], file), "HELLO", b"ok nonce=abcdefgh\n", "PUT")
    frame = b"\2\0\x0babcdefghgem"
    assert put == frame + zlib.crc32(frame).to_bytes(4)


def test_text_is_utf8_and_escapes_are_bytes():
    assert load('s_initialize("é")\ns_string("é\\xff")').render("é") == b"\xc3\xa9\xff"


@pytest.mark.parametrize(
    ("dependency", "a", "b"),
    [
        ('inDep("length", "A", "n", "text")', b"5a b,c", b"0"),
        ('inDep("count", "A", "n", "text")', b"3a b,c", b"0"),
        ('inDep("copy", "A", "n", "text")', b"a b,ca b,c", b"0"),
        ('inDep("checksum:sum8", "A", "n", "text")', b"\x72a b,c", b"0"),
        ('outDep("copy", "A", "text", "B", "x")', b"7a b,c", b"a b,c"),
        ('outDep("increment", "A", "n", "B", "x")', b"7a b,c", b"8"),
        ('outDep("length", "A", "text", "B", "x")', b"7a b,c", b"5"),
        ('outDep("hash:md5", "A", "n", "B", "x")', b"7a b,c", hashlib.md5(b"7").digest()),
        ('resDep("copy", "B", "x", "regex", "(?i)ID: (.)")', b"7a b,c", b"4"),
        (r'resDep("copy", "B", "x", "regex", "(?i)o\w")', b"7a b,c", b"OK"),
        ('resDep("increment", "B", "x", "header", "id")', b"7a b,c", b"42"),
        ('resDep("copy", "B", "x", "bytes", (1, 3))', b"7a b,c", b"00"),
    ],
)
def test_dependencies(dependency, a, b):
    description = load(TWO + dependency)
    assert converse(description, "A", b"200 OK\r\nId: 41;x\r\n", "B") == [a, b]
    assert converse(description, "B") == [b"0"]


def test_a_counter_follows_itself():
    description = load(TWO + 'outDep("increment", "B", "x", "B", "x")')
    assert converse(description, "B", "B", "B") == [b"0", b"1", b"2"]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('s_strin("a")', "Did you mean s_string?"),
        ('s_initialize("C", wieght=1)', "Did you mean weight?"),
        ('s_initialize("C", weight="x")', "Write a number"),
        ('s_initialize("A")', "named A already"),
        ('s_initialize("C"); s_string("a", type="cnd")', "Did you mean cmd?"),
        ('s_initialize("C"); s_string("abc", size=2)', "does not fit"),
        ('s_initialize("C"); s_block_start("HEAD")', "does not end"),
        ('s_string("a")', "outside any message"),
        ('s_connect(s_get("a"))', "Did you mean A?"),
        ('inDep("lenght", "A", "n", "text")', "Did you mean length?"),
        ('inDep("checksum:crc23", "A", "n", "text")', "Did you mean crc32?"),
        ('inDep("length", "A", "n", "txt")', "Did you mean text?"),
        ('outDep("copy", "A", "txt", "B", "x")', "Did you mean text?"),
        ('resDep("copy", "B", "x", "regex", "(")', "not a regex"),
        ('inDep("copy", "A", "n", "n")', "cycle"),
        ('inDep("length", "A", "n", "text"); inDep("copy", "A", "text", "n")', "cycle"),
        ('outDep("copy", "A", "n", "B", "x"); outDep("copy", "B", "x", "A", "n")', "cycle"),
        ('s_string("a"', "cannot be read"),
    ],
)
def test_errors_name_the_place_and_the_fix(line, said):
    with pytest.raises(SetupError, match=r"^a\.spec, line 8: ") as error:
        load(TWO + line)
    assert said in str(error.value)


@pytest.mark.parametrize("name", ["a.spec", "a.py"])
def test_the_language_is_never_run(tmp_path, name):
    with pytest.raises(SetupError, match="line 8"):
        load(TWO + f's_initialize(open("{tmp_path}/ran", "w").name)', name)
    assert not list(tmp_path.iterdir())


def test_a_damaged_file_loads_or_is_refused():
    rng, text, loaded = Random(1), VAULT["vault.spec"], 0
    for _ in range(150):
        start = rng.randrange(len(text))
        patch = rng.choice(("", '"', "\0", "-1", "None", "()", "\n", "9" * 30, "end\n"))
        try:
            description = load(text[:start] + patch + text[start + rng.randrange(4) :])
        except SetupError:
            continue
        loaded += bool(converse(description, *description.requests))
    assert 0 < loaded < 150


def test_a_block_may_be_opened_with_if():
    text = 's_initialize("A")\nif s_block_start("b"):  # why\n  s_string("xyz")\ns_block_end()\n'
    length = 's_string("0", name="n")\nend\ninDep("length", "A", "n", "b")'
    assert load(text + length).render("A") == b"xyz3"
