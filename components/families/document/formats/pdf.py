"""PDF files. They mark no paragraphs or headings, so those are told by gaps and type sizes."""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from logging.handlers import BufferingHandler
from pathlib import Path

from pypdf import PageObject, PdfReader
from pypdf.errors import DependencyError, FileNotDecryptedError

from retentia.components.data.messages import DataError, Note, listing, quoted
from retentia.components.families.document.formats.blocks import (
    Block,
    join_lines,
    tidy,
    unwrap,
    vocabulary,
)

_UNREADABLE = re.compile("[\0-\x08\x0e-\x1b\ud800-\udfff\ufffd]")
_LARGER = 1.12  # than the body's type, for a heading
_WIDER = 1.2  # than the usual line spacing, for a new paragraph


@dataclass(frozen=True)
class _Line:
    text: str
    page: int
    height: float  # of the baseline, in points
    size: float


def read_pdf(path: Path, note: Note) -> list[Block]:
    with _complaints() as complaints:
        try:
            pages = [_lines(page, n) for n, page in enumerate(PdfReader(path).pages, 1)]
        except (FileNotDecryptedError, DependencyError):
            problem = "the PDF is encrypted. Save a copy without a password."
            raise DataError.at(path, None, problem) from None
        except Exception as error:  # a damaged file makes pypdf raise errors of every kind
            problem = f"this is no PDF, or a damaged one ({error}). Get or export it again."
            raise DataError.at(path, None, problem) from None
    lines = [line for page in pages for line in page]
    text = "\n".join(line.text for line in lines)
    unreadable = text.count("\ufffd")
    if not lines or unreadable > len(text) / 5:
        cause = "the PDF's fonts do not say which letters they draw" if lines else None
        cause = cause or "the PDF has no text, as is usual for a scan"
        raise DataError.at(path, None, f"{cause}. Run it through OCR first, such as ocrmypdf.")
    if complaints:
        first = quoted(complaints[0].getMessage(), 100)
        note(f"{path.name} has flaws, so text may be missing. The first is {first}.")
    if unreadable:
        note(f"{path.name}: {unreadable} of the characters could not be read, and stand as \ufffd.")
    if blank := [number for number, page in enumerate(pages, 1) if not page]:
        where = f"page{'s' * (len(blank) > 1)} {listing(blank, 30)}"
        note(f"{path.name} has no text on {where}. A scanned page needs OCR first.")
    sizes: Counter[float] = Counter()
    for line in lines:
        sizes[line.size] += len(line.text)
    largest_body = _LARGER * sizes.most_common(1)[0][0]
    if margins := _margins(pages, largest_body):
        shown = listing([quoted(line.text) for line in lines if line in margins], 3)
        note(f"{path.name}: left out page numbers and running heads: {shown}.")
    known = vocabulary(text)
    ranks = sorted((size for size in sizes if size > largest_body), reverse=True)
    blocks: list[Block] = []
    for group in _groups([line for line in lines if line not in margins]):
        texts = [line.text for line in group]
        if group[0].size in ranks and len(group) <= 3:
            blocks.append(Block(join_lines(texts, known), ranks.index(group[0].size) + 1))
        else:
            blocks += map(Block, unwrap(texts, known))
    return blocks


@contextmanager
def _complaints() -> Iterator[list[logging.LogRecord]]:
    """What pypdf logs where it skips what it cannot read."""
    handler, logger = BufferingHandler(capacity=10**9), logging.getLogger("pypdf")
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)


def _lines(page: PageObject, number: int) -> list[_Line]:
    pieces: list[_Line] = []

    def visit(text: str, cm: Sequence[float], tm: Sequence[float], _: object, size: float) -> None:
        scale = math.hypot(tm[2] * cm[0] + tm[3] * cm[2], tm[2] * cm[1] + tm[3] * cm[3])
        height = tm[4] * cm[1] + tm[5] * cm[3] + cm[5]
        pieces.append(_Line(text, number, height, round(2 * abs(size) * scale) / 2 or 1))

    # The returned text is the authority. The pieces only say where its characters lie.
    text = page.extract_text(visitor_text=visit)
    letters = "".join(text.split())
    places: list[_Line] = []
    for piece in pieces:
        if letters.startswith(own := "".join(piece.text.split()), len(places)):
            places += [piece] * len(own)
    lines, start = [], 0
    for line in text.split("\n"):
        end = start + len("".join(line.split()))
        if tidy(line := _UNREADABLE.sub("\ufffd", line)):
            usual = Counter(places[start:end] or places[-1:] or [_Line("", number, 0, 1)])
            place = usual.most_common(1)[0][0]
            lines.append(_Line(line.strip(), number, place.height, place.size))
        start = end
    return lines


def _margins(pages: Sequence[Sequence[_Line]], largest: float) -> set[_Line]:
    """Top and bottom lines that recur in one place, the same but for the page's number."""
    found: dict[tuple[int, str, int | None], set[_Line]] = {}
    for page in (page for page in pages if len(page) > 1):
        edges = min(line.height for line in page), max(line.height for line in page)
        for line in (x for x in page if x.height in edges and x.size <= largest):
            found.setdefault((round(line.height), line.text, None), set()).add(line)
            for number in re.finditer(r"\d{1,5}", line.text):
                rest = line.text[: number.start()] + line.text[number.end() :]
                key = round(line.height), rest, int(number[0]) - line.page
                found.setdefault(key, set()).add(line)
    least = 2 if len(pages) < 4 else 3
    return {x for same in found.values() if len({x.page for x in same}) >= least for x in same}


def _groups(lines: Sequence[_Line]) -> list[list[_Line]]:
    """Runs of lines in one size without a gap. A run goes on in the next column or page."""
    steps = [(a.height - b.height) / b.size * (a.page == b.page) for a, b in pairwise(lines)]
    # A line that begins in lower case is within a paragraph, so its step is the usual one.
    within = [x for x, b in zip(steps, lines[1:], strict=True) if x > 0 and b.text[0].islower()]
    counts = Counter(round(step, 1) for step in within)
    usual = counts.most_common(1)[0][0] if counts else 1.3
    groups = [[line] for line in lines[:1]]
    for step, (above, line) in zip(steps, pairwise(lines), strict=True):
        if step > _WIDER * usual or max(above.size, line.size) > _LARGER * min(
            above.size, line.size
        ):
            groups.append([])
        groups[-1].append(line)
    return groups
