"""The manual's links lead somewhere, and it names every command."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from heat_rollups.cli import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def inline_tokens(page):
    return [token for block in blocks(page) for token in block.children or ()]


def anchors(page):
    """As GitHub makes them from the headings: a repeated one gets -1, -2 and so on."""
    tokens = blocks(page)
    headings = [tokens[place + 1] for place, token in enumerate(tokens) if token.type == "heading_open"]
    titles = ("".join(part.content for part in heading.children) for heading in headings)
    slugs = Counter(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)
    return {f"{slug}-{turn}" if turn else slug for slug, uses in slugs.items() for turn in range(uses)}


def resolves(page, address):
    link = urlsplit(address)
    if link.scheme:
        return True
    target = page.parent / unquote(link.path) if link.path else page
    if link.fragment and target.suffix == ".md":
        return target.is_file() and unquote(link.fragment) in anchors(target)
    return target.exists()


def broken_links(page):
    addresses = (token.attrGet("href") or token.attrGet("src") for token in inline_tokens(page))
    return [address for address in addresses if address and not resolves(page, address)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    assert broken_links(page) == []


def test_a_missing_page_picture_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A day's `checks`\n\n```sh\n# comment [in code](nowhere.md)\n```\n\n"
        "[good](page.md#a-days-checks) [web](https://example.com/x) [a](#comment) [b](gone.md) ![c](gone.png)\n"
    )
    assert broken_links(page) == ["#comment", "gone.md", "gone.png"]


def test_the_table_of_commands_names_every_command():
    table = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8").partition("\n## ")[0]
    assert sorted(re.findall(r"^\| `(\w+)", table, re.MULTILINE)) == sorted(COMMANDS)
