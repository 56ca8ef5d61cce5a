"""Describing a protocol in Python, for `--spec FILE.py`. docs/guides/descriptions.md is the manual.

login = Request("LOGIN", command("LOGIN"), " ", string("alice", name="user"), "\\r\\n")
DESCRIPTION = Description([login], path(login))
"""

from backtalk._protocols.describe.builders import (
    aligned,
    block,
    command,
    content,
    delim,
    group,
    head,
    integer,
    random_data,
    real,
    static,
    string,
)
from backtalk._protocols.describe.derived import (
    checksum,
    computed,
    in_dep,
    length,
    mirror,
    out_dep,
    repeat,
    res_dep,
    supplied,
    variable,
)
from backtalk._protocols.describe.description import Description, Edge, path
from backtalk._protocols.describe.fields import Block, Context, Field
from backtalk._protocols.describe.request import Request

__all__ = [
    "Block",
    "Context",
    "Description",
    "Edge",
    "Field",
    "Request",
    "aligned",
    "block",
    "checksum",
    "command",
    "computed",
    "content",
    "delim",
    "group",
    "head",
    "in_dep",
    "integer",
    "length",
    "mirror",
    "out_dep",
    "path",
    "random_data",
    "real",
    "repeat",
    "res_dep",
    "static",
    "string",
    "supplied",
    "variable",
]
