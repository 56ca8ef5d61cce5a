"""Tables of handlers, such as `{"LIST", do_list}`, which no branch leads into."""

from collections import defaultdict
from collections.abc import Container
from itertools import pairwise
from math import gcd

from backtalk._report.coverage.explain.binary import WORD, Binary, Variable

_WORDS_BEFORE = 3


def handlers_in_tables(binary: Binary, functions: Container[int]) -> dict[int, str]:
    """The functions that the module's data points to, each with its entry's string, or none."""
    words, tables = binary.data_words(), defaultdict[Variable | None, list[int]](list)
    for address in sorted(each for each, value in words.items() if value in functions):
        tables[binary.variable_around(address)].append(address)
    names: dict[int, str] = {}
    for table, slots in tables.items():
        entry_bytes = gcd(*(later - earlier for earlier, later in pairwise(slots)))
        for slot in slots:
            if table:
                size = entry_bytes or table.end - table.start
                start = slot - (slot - table.start) % size
                beside = range(start, start + size, WORD)
            else:  # without symbols the entry's bounds are unknown, and a name mostly comes first
                beside = range(slot - WORD, slot - WORD * (_WORDS_BEFORE + 1), -WORD)
            strings = (binary.string_at(words[each]) for each in beside if words.get(each))
            names[words[slot]] = names.get(words[slot]) or next(filter(None, strings), "")
    return names
