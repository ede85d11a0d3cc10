"""HTML pages, and what Markdown renders to."""

import codecs
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from bs4 import BeautifulSoup
from bs4.dammit import EncodingDetector
from bs4.element import PageElement, PreformattedString, Tag
from markdown_it.common.html_blocks import block_names

from retentia.components.data.messages import DataError, Note, listing, quoted
from retentia.components.data.text import read_text
from retentia.components.families.document.formats.blocks import Block, join_lines, tidy
from retentia.components.families.document.formats.tables import Cell, table_lines

_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_BREAKS = {*block_names, "button"}
_NO_TEXT = {"script", "noscript", "style", "template", "title", "rt", "rp"}
_LEFT_OUT = {"nav": "navigation menus"} | dict.fromkeys(("del", "s", "strike"), "struck-out text")


def read_html(path: Path, note: Note) -> list[Block]:
    declared = EncodingDetector.find_declared_encoding(path.read_bytes(), is_html=True)
    return html_blocks(path, read_text(path, note, _code_page(declared)), note)


def _code_page(declared: str | None) -> str | None:
    """As browsers do, take Latin-1 for Windows-1252, and pass over a name that means nothing."""
    try:
        name = codecs.lookup(declared or "").name
        b"a".decode(name, "ignore")  # some codecs, such as zlib, are not for text
    except (LookupError, UnicodeError):
        return None
    return None if name.startswith("utf") else "cp1252" if name in ("iso8859-1", "ascii") else name


def html_blocks(path: Path, html: str, note: Note) -> list[Block]:
    # Browsers show what follows these end tags, and some versions of lxml drop it.
    html = re.sub(r"(?i)</(?:body|html)\s*>|\A\s*<\?xml[^>]*>", "", html)
    _, opened, rest = html.rpartition("<!--")
    if opened and not re.search(r"(?i)--!?>|</script", f"--{rest}"):
        start = quoted(tidy(rest), 40)
        note(f"{path.name}: left out all from {start} on, in a comment that no --> closes.")
    page = BeautifulSoup(f"<html>{html}", "lxml")
    reader = _Reader()
    try:
        blocks = reader.blocks(page.children)
    except RecursionError:
        problem = "its elements are nested too deeply. Close the tags, or save it as text."
        raise DataError.at(path, None, problem) from None
    if reader.left_out:
        kinds = [f"{kind} ({count})" for kind, count in reader.left_out.items()]
        note(f"{path.name}: left out {listing(kinds)}.")
    title = page.select_one("head > title")
    if blocks and title and tidy(title.text) and not any(x.level == 1 for x in blocks):
        return [Block(tidy(title.text), 1), *blocks]
    return blocks


class _Reader:
    def __init__(self) -> None:
        self.left_out: Counter[str] = Counter()

    def blocks(self, nodes: Iterable[PageElement]) -> list[Block]:
        blocks, running = [], []
        for item in [*(item for node in nodes for item in self._walk(node)), Block("")]:
            if isinstance(item, str):
                running.append(item)
            else:
                blocks += [Block(join_lines("".join(running).splitlines())), item]
                running = []
        return [block for block in blocks if block.text]

    def _line(self, tag: Tag, separator: str = " ") -> str:
        first, *others = [block.text for block in self.blocks(tag.children)] or [""]
        for text in others:
            first += (" " if first[-1] in ".,;:!?" else separator) + text
        return first

    def _walk(self, node: PageElement) -> Iterator[str | Block]:
        """Running text, and the blocks that interrupt it. An empty block is a mere break."""
        if not isinstance(node, Tag):
            if not isinstance(node, PreformattedString):  # a comment or a doctype
                yield str(node)
        elif node.name in _NO_TEXT:
            return
        elif node.name in _LEFT_OUT:
            self.left_out[_LEFT_OUT[node.name]] += 1
        elif node.name in _HEADINGS:
            yield Block(self._line(node).removesuffix("¶").strip(), _HEADINGS[node.name])
        elif node.name == "br":
            yield Block("")
        elif node.name == "img":
            self.left_out["pictures, but for their alt text"] += 1
            yield f" {node.get('alt', '')} "
        elif node.name == "sup" and re.fullmatch(r"[-−]?\d+", node.text):
            yield f"^{node.text}"  # 10^3 is not 103
        elif node.name == "pre":
            for line_break in node.select("br"):
                line_break.replace_with("\n")
            yield from (Block(tidy(line)) for line in node.text.splitlines())
        elif node.name == "table" and _holds_data(node):
            yield from self._table(node)
        elif node.name == "ol":
            number = _integer(node, "start")
            for child in node.children:
                if isinstance(child, Tag) and child.name == "li":
                    number = _integer(child, "value", number)
                    first, *others = self.blocks([child]) or [Block("")]
                    yield from (Block(f"{number}. {first.text}".strip(), first.level), *others)
                    number += 1
                else:
                    yield from self._walk(child)
        else:
            edge = [Block("")] * (node.name in _BREAKS)
            yield from edge
            for child in node.children:
                yield from self._walk(child)
            yield from edge

    def _table(self, table: Tag) -> Iterator[Block]:
        rows = [
            [
                Cell(
                    self._line(cell, ", "),
                    columns=max(1, _integer(cell, "colspan")),
                    rows=max(1, _integer(cell, "rowspan")),
                    is_header=cell.name == "th" or cell.find_parent("thead") is not None,
                )
                for cell in row.select("td, th")
            ]
            for row in table.select("tr")
        ]
        for cell in table.select("tr td, tr th"):
            cell.extract()
        yield from self.blocks(table.children)  # the caption, and text that strayed from its cell
        yield from map(Block, ["", *table_lines(rows)])


def _holds_data(table: Tag) -> bool:
    """Or else it lays out the page."""
    has_columns = table.select_one(":is(td, th) + :is(td, th)") is not None
    return has_columns and not table.select_one("table, td :is(h1, h2, h3, h4, h5, h6)")


def _integer(tag: Tag, attribute: str, default: int = 1) -> int:
    value = str(tag.get(attribute, "")).strip()
    return int(value) if re.fullmatch(r"\d{1,9}", value) else default
