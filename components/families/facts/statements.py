"""A statement as facts: questions for its parts, each with a second wording that is held out.

A small model garbles half of the questions that it writes, so grammar writes those that are taught.
The writer adds other wordings, and questions of its own where it is larger or grammar has none.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from retentia.components.data.attributes import SUBJECT, Gist, gist, with_placeholder
from retentia.components.data.gaps import Gap, find_gaps
from retentia.components.data.matching import holds, words
from retentia.components.data.records import Record, normalised
from retentia.components.data.wording import (
    EXACT_WORDS,
    content_words,
    find_names,
    find_subject,
    whole,
)
from retentia.components.families.document.parts import sentences
from retentia.components.families.writer import Writer
from retentia.components.models.chat import Chat
from retentia.components.models.generation import Request, line_ended

_INSTRUCTION = "Ask a question about each fact, and answer it with words of the fact."
_DEMONSTRATION = "".join(
    f"Fact: {fact}\nQuestion: {question}\nAnswer: {answer}\n\n"
    for fact, question, answer in (
        (
            "Mara Teskov built the Orlin Bridge.",
            "Who was the Orlin Bridge built by?",
            "Mara Teskov",
        ),
        ("The Dunlow ferry carries 120 cars.", "What is the capacity of the Dunlow ferry?", "120"),
        ("Tessaly Mill burned down in 1931.", "When was the fire at Tessaly Mill?", "1931"),
        ("Anton Vey, a judge, keeps bees.", "Which insects does Anton Vey keep?", "bees"),
    )
)
_OPENINGS = ("", " Who", " What", " When", " Where", " How")
_TEMPERATURE = 0.7
_LONGEST_ANSWER = 12  # words
_NEW_WORDS = 2  # that a question may have beyond the statement's
_NEGATIONS = frozenset(["no", "not", "t", "never", "cannot"])
# A question that leaves one of these out may state what the sentence denies or doubts.
_RESERVATIONS = _NEGATIONS.union(
    words("nobody none nothing neither nor false untrue wrong wrongly myth rumour rumor allegedly"),
    words("deny denies denied claim claims claimed might if unless except"),
)
_NAMELESS = re.compile(r"(?i)(?:he|she|it|they|his|her|its|their)\b")


@dataclass(frozen=True)
class Draft:
    """A part of a statement, with all its questions."""

    gap: Gap
    proposed: tuple[str, ...]  # by the writer, who answered each with this part


def draft_questions(
    lm: Writer, statements: Mapping[int, Record], most: int, proposals: int, *, trusted: bool
) -> list[list[Draft]]:
    """Up to `most` for each statement, which depend on that statement alone.

    Args:
        trusted: The writer is a larger model, which may also ask for parts that grammar left.
    """
    texts = {i: " ".join(x.text.split()) for i, x in statements.items()}
    gaps = {i: _distinct(find_gaps(sentences(text)))[:most] for i, text in texts.items()}
    begun = [
        (i, opening, repeat)
        for i, text in texts.items()
        if not _NAMELESS.match(text)
        for opening, repeat in _openings([] if trusted else gaps[i], proposals)
    ]
    requests = [
        Request(
            _prompt(texts[i], opening),
            min(len(lm.tokenizer.encode(texts[i])) + 8, 40),
            f"Statement {i + 1}",
            _TEMPERATURE * bool(repeat),
            seed=f"{texts[i]} {repeat}",
            stop=lambda text: "?" in text or "\n" in text,
        )
        for i, opening, repeat in begun
    ]
    replies = zip(begun, lm.generate(requests, "questions"), strict=True)
    proposed = dict.fromkeys((i, (opening + x.text).strip()) for (i, opening, _), x in replies)
    asked = [(i, question) for i, question in proposed if _keeps_to(question, texts[i])]
    requests = [
        Request(_prompt(texts[i], f" {x}\nAnswer:"), 24, f"Statement {i + 1}", stop=line_ended)
        for i, x in asked
    ]
    answered = defaultdict(list)
    for (i, question), reply in zip(asked, lm.generate(requests, "answers"), strict=True):
        answer = reply.line.strip().rstrip(".")
        span = re.search(whole(answer), texts[i], re.IGNORECASE) if content_words(answer) else None
        if span and len(words(answer)) <= _LONGEST_ANSWER and not holds(question, [answer]):
            answered[i].append((question, span[0]))
    return [_drafts(texts[i], gaps[i], answered[i], trusted)[:most] for i in texts]


def _distinct(gaps: Sequence[Gap]) -> list[Gap]:
    """Without those that give their answer away, or ask what another does."""
    kept: dict[str, Gap] = {}
    for gap in gaps:
        if words(gap.answer) and not holds(gap.questions[0], [gap.answer]):
            kept.setdefault(normalised(gap.questions[0]), gap)
    return list(kept.values())


def _openings(gaps: Sequence[Gap], count: int) -> list[tuple[str, int]]:
    """Begun questions, which steer the writer to the gaps; each with how often it came before."""
    own = [" " + re.findall(r"How \w+|\w+", gap.questions[0])[0] for gap in gaps]
    openings = list(dict.fromkeys([*own, " What is the", " Which"] if gaps else _OPENINGS))
    return [(openings[number % len(openings)], number // len(openings)) for number in range(count)]


def _prompt(text: str, begun: str) -> Chat:
    return Chat.of(_INSTRUCTION, lead=f"{_DEMONSTRATION}Fact: {text}\nQuestion:{begun}")


def _keeps_to(question: str, text: str) -> bool:
    """Whether it is whole, and brings in no name, number or negation and few other words."""
    if not question.endswith("?") or "\n" in question:
        return False
    new = content_words(question) - content_words(text)
    is_exact = any(word in EXACT_WORDS or any(map(str.isdigit, word)) for word in new)
    names = find_names(f"of {question.partition(' ')[2]}")
    is_foreign = any(new & content_words(name) for name in names)
    stems = gist(question).stems - gist(text).stems - {"mani", "much"}
    return not (is_exact or is_foreign) and len(stems) <= _NEW_WORDS


def _drafts(
    text: str, gaps: Sequence[Gap], answered: Sequence[tuple[str, str]], trusted: bool
) -> list[Draft]:
    def is_same(one: str, other: str) -> bool:
        return holds(one, [other]) or holds(other, [one])

    gaps, reserved = list(gaps), _RESERVATIONS.intersection(words(text))
    for question, answer in answered if trusted or not gaps else ():
        subject = find_subject(question, None)
        is_new = not any(is_same(answer, gap.answer) for gap in gaps)
        is_new &= reserved <= {*words(f"{question} {answer}")}
        if is_new and subject and holds(text, [subject]) and not holds(answer, [subject]):
            gaps.append(Gap(answer, subject, (question,), (question,)))
    drafts = []
    for gap in _distinct(gaps):
        same = [x for x, y in answered if is_same(y, gap.answer)]
        same = [x for x in same if _asks_alike(x, gap, text, trusted)]
        if same and trusted and not _gist(gap.questions[0], gap).stems:  # "Who is X?" says little
            gap = replace(gap, questions=(same[0], *gap.questions))
        drafts.append(Draft(gap, tuple(same)))
    return drafts


def _gist(question: str, gap: Gap) -> Gist:
    return gist(with_placeholder(question, gap.subject or SUBJECT))


def _asks_alike(question: str, gap: Gap, text: str, trusted: bool) -> bool:
    """A small writer gives a statement's answer to almost anything, so that proves little."""
    own = gap.questions[0]
    negations = {_NEGATIONS.isdisjoint(words(x)) for x in (question, own)}
    if not holds(question, [gap.subject or own]) or holds(question, [gap.answer]):
        return False
    new, old = _gist(question, gap), _gist(own, gap)
    if trusted or not new.stems or len(negations) > 1:
        return bool(new.stems) and len(negations) == 1
    # "Which band does X play?" takes a word from another part of "X plays the oboe in a band".
    strays = (new.stems & gist(text).stems) - old.stems
    is_counted = own.startswith("How") and question.startswith("Which")
    # "Who bought X?" has the words of "Whom did X buy?".
    is_reversed = new.asks != "when" and new.acts != old.acts
    return (
        bool(new.stems & old.stems)
        and new.asks == old.asks
        and not (strays or is_counted or is_reversed)
    )


def as_facts(
    statements: Sequence[Record], drafts: Sequence[Sequence[Draft]]
) -> Iterator[list[Record]]:
    """Each statement's facts. Where two would answer a question differently, it is asked whole.

    A statement's first question stays even if that does not help, since it may be a correction.
    Of the other wordings, the one that differs most is held out.
    """
    answers = defaultdict(set)
    for draft in (draft for own in drafts for draft in own):
        for question in (*draft.gap.questions, *draft.gap.whole, *draft.proposed):
            answers[normalised(question)].add(normalised(draft.gap.answer))

    def is_contested(question: str) -> bool:
        return len(answers[normalised(question)]) > 1

    for statement, own in zip(statements, drafts, strict=True):
        facts: list[Record] = []
        for draft in own:
            gap = draft.gap
            question, *others = (*gap.questions[:1], *draft.proposed, *gap.questions[1:])
            if is_contested(question) and not is_contested(gap.whole[0]):
                question, *others = gap.whole
            elif is_contested(question) and facts:
                continue
            else:
                others = [x for x in others if is_contested(x) == is_contested(question)]
            said = words(question)
            others = [x for x in others if words(x) != said]
            others.sort(key=lambda x: -len({*words(x)} ^ {*said}))
            is_given = statement.subject and holds(question, [statement.subject])
            subject = statement.subject if is_given else gap.subject
            fact = Record(question, gap.answer, subject=subject, context=statement.context)
            facts.append(replace(fact, paraphrases=tuple(others[:1])))
        yield facts
