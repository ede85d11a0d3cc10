"""A document as records: cut into parts and sentences, with the user's questions beside them.

A part's text is its heading path, then one line for each paragraph, list item or table row.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path, PurePosixPath

from retentia.components.data.matching import holds, words
from retentia.components.data.records import Probe, Record, normalised
from retentia.components.families.document.formats.blocks import WORD, Block, Document, count_words
from retentia.components.models.chat import Chat
from retentia.components.versioned import read_versioned, write_versioned

SEPARATOR = " > "
LONGEST_HEADING = 40  # words; a longer one is a paragraph in a heading's style

_STOP = re.compile(r"""(?<![.!?…])[.!?…؟।]+["'”’“»)\]]*\s+|[。！？]+[”」』）]*\s*""")
_NEVER_LAST = re.compile(
    r"Mrs?|Ms|Mx|Dr|Prof|Rev|Fr|Hon|Gen|Col|Maj|Capt|Lt|Sgt|Gov|Sen|Mme|Mlle|Messrs|Mt"
    r"|(?i:e\.g|i\.e|cf|vs|viz|approx|incl|excl|esp|bzw|vgl|z\.b)"
)
_BEFORE_NUMBER = re.compile(
    r"(?i)nos?|nr|figs?|eqs?|pp?|vol|ch|sec|art|para|ref|tel|ext|est|ca?|max|min|al"
    r"|jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec"
)
_SELDOM_LAST = re.compile(
    r"(?:[^\W\d_]{1,2}\.-?)+[^\W\d_]|St|Jr|Sr|Inc|Ltd|Co|Corp|Bros|Dept|Ave|Rd|etc|al"
)
_OPENER = re.compile(
    r"(?:The|An?|It|Its|He|She|They|We|You|I|His|Her|Their|Our|Your|This|That|These|Those|There"
    r"|Then|If|When|In|On|At|For|But|After|Before|Each|Do|Please)[ ,]"
)
_NUMBERING = re.compile(r"\d+(?:\.\d+)*|[a-z]|[ivx]+|[IVX]+")


@dataclass(frozen=True)
class Part:
    headings: tuple[str, ...]  # from the document's title down
    paragraphs: tuple[tuple[str, ...], ...]  # the sentences of each line


def read_part(text: str) -> Part:
    """Take apart the text of a material that `split_documents` made."""
    path, *lines = text.split("\n")
    return Part(tuple(path.split(SEPARATOR)), tuple(tuple(sentences(line)) for line in lines))


def sentences(line: str) -> list[str]:
    """The sentences of a line. Where a full stop may be an abbreviation's, there is no cut."""
    return [piece.strip() for piece in _sentence_pieces(line) if piece.strip()]


def split_documents(documents: Sequence[Document], part_words: int) -> list[Record]:
    """Parts with at most `part_words` words below their heading path."""
    materials = []
    seen: Counter[str] = Counter()
    for document in documents:
        # Titles must differ in more than case and punctuation, which file names need not.
        seen[key := normalised(document.name)] += 1
        name = document.name if seen[key] == 1 else f"{document.name} ({seen[key]})"
        texts = [
            "\n".join([_path(headings or [PurePosixPath(document.name).stem]), *part])
            for headings, lines in _sections(document.blocks)
            for part in _pack(lines, part_words)
        ]
        materials += [
            Record.material("document", f"{name}, part {n}", text)
            for n, text in enumerate(texts, 1)
        ]
    return materials


def _path(headings: Sequence[str]) -> str:
    return SEPARATOR.join(
        " ".join("›" if word == ">" else word for word in heading.split()) for heading in headings
    )


def _sections(blocks: Sequence[Block]) -> Iterator[tuple[list[str], list[str]]]:
    """Each run of lines, with the headings above it."""
    above: list[Block] = []
    lines: list[str] = []
    blocks = [Block(x.text) if count_words(x.text) > LONGEST_HEADING else x for x in blocks]
    for block, following in pairwise([*blocks, Block("", level=1)]):
        if block.level:
            # A heading with nothing under it would be in no path, so it is kept as a line.
            is_bare = 0 < following.level <= block.level
            outer = [heading for heading in above if heading.level < block.level]
            if lines and not (is_bare and outer == above):
                yield [heading.text for heading in above], lines
                lines = []
            above = outer if is_bare else [*outer, block]
            if not is_bare:
                continue
        lines.append(block.text)
    if lines:
        yield [heading.text for heading in above], lines


def _pack(lines: Sequence[str], limit: int) -> Iterator[list[str]]:
    part: list[str] = []
    used = 0
    for piece in (piece for line in lines for piece in _cut(line, limit)):
        size = count_words(piece)
        if used + size > limit:
            # A line that announces a list goes with the list.
            announces = part[-1].endswith(":") and count_words(part[-1]) + size <= limit
            carried = [part.pop()] if announces else []
            yield part
            part, used = carried, sum(map(count_words, carried))
        part.append(piece)
        used += size
    yield part


def _cut(line: str, limit: int) -> list[str]:
    """The line in pieces that fit: between sentences, or within one that is too long alone."""
    if count_words(line) <= limit:
        return [line]
    pieces = [""]
    used = 0
    for sentence in _sentence_pieces(line):
        starts = [word.start() for word in WORD.finditer(sentence)][limit::limit]
        for start, end in pairwise([0, *starts, len(sentence)]):
            size = count_words(sentence[start:end])
            if used + size > limit:
                pieces.append("")
                used = 0
            pieces[-1] += sentence[start:end]
            used += size
    return [piece.strip() for piece in pieces]


def _sentence_pieces(line: str) -> Iterator[str]:
    """The sentences with the space after them, so that they add up to the line."""
    start = 0
    for stop in _STOP.finditer(line):
        before = line[max(start, stop.start() - 40) : stop.start()]
        if _ends_sentence(before, stop[0].strip(), line[stop.end() : stop.end() + 10]):
            yield line[start : stop.end()]
            start = stop.end()
    yield line[start:]


def _ends_sentence(before: str, stop: str, after: str) -> bool:
    if stop[0] in "。！？":
        return True
    if after[:1].islower():
        return False
    if stop != ".":
        return True
    word = before.rpartition(" ")[2].lstrip("\"'“‘([")
    if _NEVER_LAST.fullmatch(word) or _NUMBERING.fullmatch(before):
        return False
    if _BEFORE_NUMBER.fullmatch(word) and after[:1].isdigit():
        return False
    if _SELDOM_LAST.fullmatch(word) or (len(word) == 1 and word.isupper()):
        return _OPENER.match(after) is not None
    return True


FORMAT_VERSION = 1
QUESTIONS_FILE = "questions.json"


def save_questions(questions: Sequence[Probe], folder: Path) -> None:
    stored = {"questions": [asdict(question) for question in questions]}
    write_versioned(folder / QUESTIONS_FILE, stored, FORMAT_VERSION, "format_version")


def load_questions(folder: Path) -> list[Probe]:
    """The questions in the output of data.document: none, if it was given none."""
    missing = (
        f"{folder} holds no document ({QUESTIONS_FILE} is missing). "
        "Under `needs`, point `data` at a stage that uses data.document."
    )
    stored = read_versioned(folder / QUESTIONS_FILE, FORMAT_VERSION, missing, "format_version")
    return [Probe(item["question"], tuple(item["answers"])) for item in stored["questions"]]


def unanswered(questions: Sequence[Probe], parts: Sequence[Record]) -> list[Probe]:
    """The questions of which no part holds an answer, as a reply would have to."""
    vocabularies = [set(words(part.text)) for part in parts]

    def is_held(answer: str) -> bool:
        last = set(words(answer)[-1:])  # spares a long document most of the matching
        pairs = zip(parts, vocabularies, strict=True)
        return any(holds(part.text, [answer]) for part, known in pairs if last <= known)

    return [question for question in questions if not any(map(is_held, question.answers))]


def with_parts(parts: Sequence[str], question: str) -> Chat:
    """The teacher's prompt. Of four forms, a small model answered most questions under this one."""
    return Chat.of("\n\n".join([*parts, f"Question: {question}"]), lead="Answer:")


def short_title(heading: str) -> str:
    """What follows a colon, as in "Orlin Bridge: A Handbook", would draw questions to itself."""
    return heading.partition(": ")[0]
