"""Every relative link in the Markdown files leads to a file, and to a heading if it names one."""

import re
from functools import cache
from itertools import pairwise
from urllib.parse import unquote, urlsplit

from markdown_it import MarkdownIt

from tests.support import CHECKOUT

FOLDERS = ("docs", "examples", "benchmarks", "native", "src", "testbed", "tests")


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def anchors(page):
    """As GitHub makes them from headings."""
    for opening, heading in pairwise(tokens(page)):
        if opening.type == "heading_open":
            text = "".join(each.content for each in heading.children)
            yield re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")


def broken_links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    for link in filter(None, (each.attrGet("href") or each.attrGet("src") for each in inline)):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = page.parent / unquote(url.path) if url.path else page
        if not target.exists() or (url.fragment and url.fragment not in anchors(target)):
            yield link


def test_every_relative_link_resolves():
    pages = [*CHECKOUT.glob("*.md")]
    pages += [page for folder in FOLDERS for page in (CHECKOUT / folder).rglob("*.md")]
    assert CHECKOUT / "docs/tutorial.md" in pages
    broken = [f"{page}: {link}" for page in pages for link in broken_links(page)]
    assert not broken, "\n".join(broken)


def test_missing_files_and_headings_are_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "## `-p raw`: that's all\n[a](#-p-raw-thats-all) [b](page.md#gone) ![c](gone.png)\n"
        "```\n# gone\n[d](in-code.md)\n```\n"
    )
    assert list(broken_links(page)) == ["page.md#gone", "gone.png"]
