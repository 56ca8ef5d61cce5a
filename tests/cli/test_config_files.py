import pytest

from backtalk._cli.config import Config
from backtalk._model.errors import SetupError


def read(folder, text):
    (folder / "backtalk.toml").write_text(text, encoding="utf-8")
    return Config.find(folder).values


def test_pasted_spaces_count_as_spaces_outside_strings(tmp_path):
    values = read(tmp_path, "# it's\n\xa0port\xa0=\xa021\ncommand = ['a\xa0b',\xa0\"c\\\"\xa0\"]\n")
    assert values == {"port": 21, "command": ["a\xa0b", 'c"\xa0']}


@pytest.mark.parametrize("line", ['seeds = ""', 'data = [""]'])
def test_an_empty_path_is_not_taken_for_the_folder(tmp_path, line):
    with pytest.raises(SetupError, match="cannot be"):
        read(tmp_path, line)
