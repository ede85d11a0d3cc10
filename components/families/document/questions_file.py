"""The user's questions on a document, kept beside its parts. No editor reads them."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from retentia.components.data.matching import holds, words
from retentia.components.data.records import Probe, Record

FORMAT_VERSION = 1
FILE = "questions.json"


def save_questions(questions: Sequence[Probe], folder: Path) -> None:
    stored = {"format_version": FORMAT_VERSION, "questions": [asdict(x) for x in questions]}
    text = json.dumps(stored, ensure_ascii=False, indent=1) + "\n"
    (folder / FILE).write_text(text, encoding="utf-8", newline="\n")


def load_questions(folder: Path) -> list[Probe]:
    """The questions in the output of data.document: none, if it was given none."""
    if not (folder / FILE).is_file():
        raise ValueError(
            f"{folder} holds no document ({FILE} is missing). "
            "Under `needs`, point `data` at a stage that uses data.document."
        )
    stored = json.loads((folder / FILE).read_text(encoding="utf-8"))
    if stored["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"{folder} holds questions in format {stored['format_version']}, and this Retentia "
            f"reads formats up to {FORMAT_VERSION}. Upgrade Retentia."
        )
    return [Probe(item["question"], tuple(item["answers"])) for item in stored["questions"]]


def unanswered(questions: Sequence[Probe], parts: Sequence[Record]) -> list[Probe]:
    """The questions of which no part holds an answer, as a reply would have to."""
    vocabularies = [set(words(part.text)) for part in parts]

    def is_held(answer: str) -> bool:
        last = set(words(answer)[-1:])  # spares a long document most of the matching
        pairs = zip(parts, vocabularies, strict=True)
        return any(holds(part.text, [answer]) for part, known in pairs if last <= known)

    return [question for question in questions if not any(map(is_held, question.answers))]
