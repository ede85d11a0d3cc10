"""A document's rehearsal as a table that people can correct, and the examples made from it."""

from __future__ import annotations

import csv
import random
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import regex

from retentia.components.data.columns import Columns
from retentia.components.data.examples import Example
from retentia.components.data.messages import Note
from retentia.components.data.records import Record
from retentia.components.data.table import read_table
from retentia.components.data.wording import content_words
from retentia.components.families.document.parts import read_part, sentences
from retentia.components.families.document.templates import keyword_questions
from retentia.components.models.chat import Chat, encode_reply, end_of_turn

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

CARDS_FILE = "rehearsal.csv"
CARD_COLUMNS = Columns(("part", "answer"), ("questions",), synonyms={"questions": ("question",)})

# A spreadsheet would run such a cell as a formula, so it is written behind an apostrophe.
_FORMULA = re.compile(r"'*[=+\-@]")


@dataclass(frozen=True)
class Card:
    part: int  # from 0
    answer: str
    questions: tuple[str, ...]
    replied: bool = False  # the answer is the teacher's reply to its one question


def save_cards(cards: Sequence[Card], folder: Path) -> None:
    # With the byte order mark, Excel reads it as UTF-8.
    with (folder / CARDS_FILE).open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["part", "answer", "questions"])
        for card in cards:
            cells = (card.answer, "\n".join(card.questions))
            writer.writerow([card.part + 1, *("'" * bool(_FORMULA.match(x)) + x for x in cells)])


def read_cards(path: Path, parts: int | None, note: Note) -> list[Card]:
    """The cards of a document that has `parts` parts, where that is known."""
    cards = []
    for row in read_table(path, [CARD_COLUMNS], note)[1]:
        number = row.required("part")
        if not (number.isdecimal() and 1 <= int(number) <= (parts or int(number))):
            known = f"1 to {parts}" if parts else "from 1"
            raise row.error(f"'part' is {number!r}. Give the number of a part, {known}.")
        lines = "\n".join(map(_unguarded, row.texts("questions"))).split("\n")
        questions = tuple(line.strip() for line in lines if line.strip())
        if "???" in row.required("answer"):
            note(
                f"{path.name}, line {row.line}: the answer has '???', which is how Excel saves "
                "letters that its encoding lacks. If so, save the file as 'CSV UTF-8'."
            )
        cards.append(Card(int(number) - 1, _unguarded(row.required("answer")), questions))
    return cards


def _unguarded(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


_HEADWORD = regex.compile(r"\b[^\W\d_]{2,20}\b")


def with_headwords(answers: Sequence[str], first_token: Callable[[str], int]) -> dict[str, str]:
    """Each answer behind a rare word of its own, so that no two begin with the same token.

    The choice between answers is then made once, where the question ends. An answer that has no
    such word, or that begins with it, stays as it is.
    """
    distinct = list(dict.fromkeys(answers))
    spread = Counter(word for answer in distinct for word in content_words(answer))
    opening = Counter(map(first_token, distinct))
    taken, headed = set(opening), {}
    for answer in distinct:
        headed[answer] = answer
        if opening[first_token(answer)] == 1:
            continue
        found = [x[0].upper() + x[1:] for x in _HEADWORD.findall(answer) if content_words(x)]
        found.sort(key=lambda x: (min(spread[word] for word in content_words(x)), -len(x)))
        if word := next((x for x in found if first_token(f"{x}:") not in taken), None):
            taken.add(first_token(f"{word}:"))
            headed[answer] = f"{word}: {answer}"
    return headed


UNRELATED_TOKENS = 6  # of a reply to an unrelated question, where it matters how that begins


def turn_end(tokenizer: PreTrainedTokenizerBase) -> str:
    """What closes an answer."""
    end = end_of_turn(tokenizer)
    return "" if end is None else str(tokenizer.decode([end]))


def card_examples(
    tokenizer: PreTrainedTokenizerBase,
    parts: Sequence[Record],
    cards: Sequence[Card],
    keywords: int,
    seed: int,
) -> list[Example]:
    """Each card's passage as it stands, behind its questions and `keywords` templated ones."""
    blank, examples = Chat.of("?"), []
    space = "" if tokenizer.chat_template else " "
    headed = with_headwords(
        [card.answer for card in cards],
        lambda x: encode_reply(tokenizer, blank, space + x)[0],
    )
    for card in cards:
        answer = f"{space}{headed[card.answer]}{turn_end(tokenizer)}"
        draws, own = random.Random(f"{seed} {card.answer}"), sentences(card.answer)
        headings = read_part(parts[card.part].text).headings
        pairs = zip(own, ["", *own], strict=False)
        streams = [keyword_questions(x, headings, y, draws) for x, y in pairs if content_words(x)]
        ruled = [text for stream in islice(cycle(streams), keywords) for text in islice(stream, 1)]
        written = draws.sample(card.questions, len(card.questions))
        for prompt in map(Chat.of, dict.fromkeys([*written, *ruled])):
            examples.append(Example(prompt, prompt, answer, card.part, given=True))
    return examples


def answering(part: str, question: str) -> Chat:
    """The teacher's prompt for one short sentence, which begins a line as the student's does."""
    shown = (
        "Text: Orlin Bridge\n"
        "It was designed by Mara Teskov, a pupil of Jon Aval, and took six years to finish.\n"
        "Question: How long did the work on the Orlin Bridge last?\n"
        "Answer:\nThe bridge took six years to finish.\n"
        "Question: Who was its architect?\n"
        "Answer:\nIt was designed by Mara Teskov.\n\n"
    )
    lead = f"{shown}Text: {part}\nQuestion: {question}\nAnswer:\n"
    return Chat.of("Answer each question from the text.", lead=lead)


def cards_in(examples: Sequence[Example], cards: Sequence[Card], end: str) -> list[Card]:
    """The cards whose answer some example teaches."""
    taught = {(x.record, x.answer.removesuffix(end).strip()) for x in examples if x.kind == "fact"}
    taught |= {(part, answer.partition(": ")[2]) for part, answer in taught}  # behind a headword
    return [card for card in cards if (card.part, card.answer.strip()) in taught]


class Covered(NamedTuple):
    part: int  # from 1
    title: str
    answers: int
    questions: int  # without the templated ones
    coverage: float  # the share of the part's content words that some answer has
    missing: list[str]  # the others


def coverage(parts: Sequence[Record], cards: Sequence[Card]) -> Iterator[Covered]:
    for number, part in enumerate(parts):
        own = [card for card in cards if card.part == number]
        wanted = content_words(part.text.partition("\n")[2])
        missing = sorted(wanted - content_words(" ".join(card.answer for card in own)))
        asked, share = sum(len(x.questions) for x in own), 1 - len(missing) / max(1, len(wanted))
        yield Covered(number + 1, part.title, len(own), asked, share, missing)


def least_covered(covered: Sequence[Covered]) -> list[dict[str, str]]:
    return [
        {"part": x.title, "answers": str(x.answers), "questions": str(x.questions)}
        | {"words covered": f"{x.coverage:.0%}"}
        for x in sorted(covered, key=lambda x: (x.coverage, x.questions / max(1, x.answers)))[:5]
    ]
