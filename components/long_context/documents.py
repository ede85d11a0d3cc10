"""Benchmarks of questions about long documents, read from their published files.

SWDE, FDA and NQ are texts to continue, as the Based suite has them (Arora et al. 2024). QASPER
(Dasigi et al. 2021) asks about whole papers, and is scored by its answer F1.
"""

import json
import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from retentia.components.data.columns import Columns
from retentia.components.data.messages import DataError, Note
from retentia.components.data.table import read_table
from retentia.components.data.text import format_suffix, read_text
from retentia.components.long_context.question import Question

_EXTRACTION = Columns(("text", "value"), ("key", "doc_id", "file_name"))
_CLOZE = Columns(("context", "question", "answers"), synonyms={"answers": ("answer",)})
_QASPER = Columns(("title", "abstract", "full_text", "qas"), ("id", "figures_and_tables"))
_INSTRUCTION = (
    'Answer the question about the paper above in a few words. Say "Yes" or "No" to a yes-or-no '
    'question, and "Unanswerable" if the paper does not tell.'
)
_COMPLETION_TOKENS, _QASPER_TOKENS = 48, 128  # of a reply
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def read_extraction(path: Path, task: str, note: Note) -> list[Question]:
    """SWDE and FDA: the `text` ends with the key whose `value` is to follow."""
    _, rows = read_table(path, [_EXTRACTION], note, verbatim=True)
    questions = []
    for row in rows:
        text, value = row.required("text").strip(), row.required("value").strip()
        if not (text and value):
            raise row.error("'text' or 'value' is blank. Fill it in, or remove the record.")
        questions.append(_completion(task, text, [value]))
    return questions


def read_cloze(path: Path, task: str, note: Note) -> list[Question]:
    """NQ: the `question` is the beginning of a sentence that one of the `answers` ends."""
    _, rows = read_table(path, [_CLOZE], note, verbatim=True)
    questions = []
    for row in rows:
        context, begun = row.required("context").strip(), row.required("question").strip()
        if not (answers := [x.strip() for x in row.alternatives("answers") if x.strip()]):
            raise row.error("'answers' is empty. Fill it in, or remove the record.")
        text = f"{context.removesuffix(begun).strip().strip('.')}. {begun}"
        questions.append(_completion(task, text, answers))
    return questions


def _completion(task: str, text: str, answers: Sequence[str]) -> Question:
    def contains(reply: str) -> float:
        line = reply.partition("\n")[0].lower()
        return float(any(answer.lower() in line for answer in answers))

    return Question(
        task, text, "", tuple(answers), contains, lambda x: "\n" in x, _COMPLETION_TOKENS, raw=True
    )


def read_qasper(path: Path, task: str, note: Note) -> list[Question]:
    """The release's JSON object of papers by id, or the hub's table with a paper in each row."""
    questions = []
    for place, paper in _papers(path, note):
        try:
            text = _text(paper)
            questions += [_question(task, text, asked) for asked in _records(paper["qas"])]
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            problem = f"this is no QASPER paper ({cause}). Check `format`, or mend the record."
            if isinstance(place, int):
                raise DataError.at(path, place, problem) from None
            raise DataError(f"{path}, paper {place}: {problem}") from None
    if not questions:
        raise DataError.at(path, None, "no paper has a question in 'qas'. Add one.")
    return questions


def token_f1(reply: str, answer: str) -> float:
    """SQuAD's: over words, without case, punctuation or articles."""
    said, wanted = (
        Counter(re.sub(r"\b(a|an|the)\b", " ", x.lower().translate(_NO_PUNCTUATION)).split())
        for x in (reply, answer)
    )
    shared = (said & wanted).total()
    return 2 * shared / (said.total() + wanted.total()) if shared else 0.0


def _papers(path: Path, note: Note) -> Iterator[tuple[int | str, Any]]:
    """Each after its line or its id."""
    whole = None
    if format_suffix(path) == ".json":
        with suppress(json.JSONDecodeError, RecursionError):  # `read_table` explains it
            whole = json.loads(read_text(path, note))
    if isinstance(whole, dict) and "qas" not in whole:
        return iter(whole.items())
    return ((row.line, row.cells) for row in read_table(path, [_QASPER], note, verbatim=True)[1])


def _records(value: Any) -> list[Any]:
    """The hub stores a list of objects as an object of lists."""
    if isinstance(value, dict):
        return [dict(zip(value, row, strict=True)) for row in zip(*value.values(), strict=True)]
    if not isinstance(value, list):
        raise TypeError(f"{value!r:.40} stands where a list belongs")
    return value


def _text(paper: Any) -> str:
    parts = [paper["title"], paper["abstract"]]
    for section in _records(paper["full_text"]):
        parts += [section["section_name"], *_records(section["paragraphs"])]
    return "\n\n".join(part.strip() for part in parts if part)


def _question(task: str, paper: str, asked: Any) -> Question:
    answers = tuple(_reference(each["answer"]) for each in _records(asked["answers"]))
    if not answers:
        raise ValueError("a question has no answers")

    def score(reply: str) -> float:
        return max(token_f1(reply.lstrip().partition("\n")[0], answer) for answer in answers)

    text = f"{paper}\n\n{_INSTRUCTION}\nQuestion: {asked['question'].strip()}"
    return Question(
        task, text, "Answer:", answers, score, lambda x: "\n" in x.lstrip(), _QASPER_TOKENS
    )


def _reference(answer: Any) -> str:
    if answer["unanswerable"]:
        return "Unanswerable"
    if text := ", ".join(_records(answer["extractive_spans"])) or answer["free_form_answer"]:
        return str(text)
    if not isinstance(answer["yes_no"], bool):
        raise ValueError("an answer is empty")
    return "Yes" if answer["yes_no"] else "No"
