"""What every format is read into: headings and lines of running text, with wrapped lines joined."""

import re
import unicodedata
from collections.abc import Sequence, Set
from dataclasses import dataclass
from itertools import pairwise

from rich.cells import cell_len

# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese, with full-width punctuation
UNSPACED = (
    "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\uff01-\uff9f\U00020000-\U0003ffff"
)
# A character of an unspaced script takes its accents and punctuation along. The caps keep a
# blob without spaces, such as base64, from passing for one word.
WORD = re.compile(rf"[{UNSPACED}][^\w\s]{{0,8}}|[^\s{UNSPACED}]{{1,80}}")

# A terminal's colour codes, control characters, soft hyphens and zero-width spaces
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\0-\x08\x0e-\x1b\x7f\xad\u200b\u2060\ufeff]")
_LIGATURE = re.compile("[\ufb00-\ufb06]")


@dataclass(frozen=True)
class Block:
    """A heading, or else a paragraph, list item or table row."""

    text: str
    level: int = 0  # above 0 for a heading; a larger one lies under a smaller one


@dataclass(frozen=True)
class Document:
    name: str  # the file's name, or its path within the folder that was given
    blocks: tuple[Block, ...]


def count_words(text: str) -> int:
    return len(WORD.findall(text))


def tidy(text: str) -> str:
    """One line with single spaces, and without what only a typesetter needs."""
    text = _LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", text)).split())


STOP = re.compile(r"""[.!?…:。！？]["'”’)\]」]*$""")
BULLET = re.compile(r"[-*+–]\s+|[•◦▪■●○‣·\uf0a7\uf0b7]\s*")  # the last two are Word's
_NUMBER = re.compile(r"(?:\d{1,2}\.|\(?(?:\d{1,2}|[a-z])\))\s")
_UNSPACED = re.compile(f"[{UNSPACED}]{{2}}")
_WRAPPED_WIDTHS = range(30, 141)  # columns; shorter lines are a list, and longer ones paragraphs


def vocabulary(text: str) -> set[str]:
    """The words that occur unbroken, with their hyphens."""
    unbroken = re.sub(r"(?<!\w)\w+[-‐\xad][ \t]*\n\s*\w+", " ", text)
    return set(re.findall(r"\w+(?:-\w+)*", tidy(unbroken).casefold()))


def unwrap(lines: Sequence[str], known: Set[str]) -> list[str]:
    """The paragraphs and list items in lines that have no blank line between them."""
    width = max(cell_len(line.rstrip()) for line in lines)
    is_wrapped = width in _WRAPPED_WIDTHS and not all(STOP.search(x.rstrip()) for x in lines)
    paragraphs = [[lines[0]]]
    for line, following in pairwise(lines):
        line, following = line.rstrip(), following.strip()
        is_full = cell_len(f"{line} {following.split()[0][:12]}") > 0.85 * width
        runs_on = following[0].islower() and not STOP.search(line) and " " in line.strip()
        is_item = BULLET.match(following) or _NUMBER.match(following)
        if not is_item and ((is_wrapped and is_full) or runs_on):
            paragraphs[-1].append(following)
        else:
            paragraphs.append([following])
    texts = [join_lines(paragraph, known) for paragraph in paragraphs]
    return [text[bullet.end() :] if (bullet := BULLET.match(text)) else text for text in texts]


def join_lines(lines: Sequence[str], known: Set[str] | None = None) -> str:
    """One line. With the document's `known` words, hyphens that only break a word are removed."""
    pieces: list[str] = []
    for line in filter(None, map(str.strip, lines)):
        end = pieces[-1][-60:] if pieces else ""
        if broken := re.search(r"(\w+)[-‐]$", end):
            if known is not None and _is_one_word(broken[1], line, known):
                pieces[-1] = pieces[-1][:-1]
        elif not end.endswith("\xad") and not _UNSPACED.match(end[-1:] + line[0]):
            pieces.append(" ")
        pieces.append(line)
    return tidy("".join(pieces))


def _is_one_word(head: str, line: str, known: Set[str]) -> bool:
    """Whether it is `pas-sengers` rather than `well-known`, going by the rest of the document."""
    head, tail = head.casefold(), re.split(r"\W", line, maxsplit=1)[0].casefold()
    if not (head + tail).isalpha() or not line[0].islower() or f"{head}-{tail}" in known:
        return False
    return head + tail in known or not (head in known and tail in known)
