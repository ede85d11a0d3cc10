"""Scoring a model on long contexts: its replies to questions, and its loss on passages.

What does not fit is skipped with a note, and never cut.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from retentia.components.data.messages import Note, listing
from retentia.components.evaluation.perplexity import TextLoss
from retentia.components.long_context.question import Framing, Question
from retentia.components.models.context import window_size
from retentia.components.models.generation import Progress, Request, generate
from retentia.components.models.likelihood import token_likelihoods


class Outcome(NamedTuple):
    question: Question
    tokens: int  # of the prompt
    reply: str
    score: float


def usable_lengths(model: PreTrainedModel, lengths: Sequence[int], note: Note) -> list[int]:
    """Those within the model's window, in rising order."""
    ordered, window = sorted(set(lengths)), window_size(model)
    beyond = [length for length in ordered if window and length > window]
    if beyond == ordered:
        raise ValueError(
            f"The model's window holds {window} tokens, which is less than each of `lengths` "
            f"({listing(ordered)}). Give a shorter one, or use a model with a longer window."
        )
    if beyond:
        note(f"Skipped the lengths beyond the model's window of {window}: {listing(beyond)}.")
    return ordered[: len(ordered) - len(beyond)]


def ask(
    model: PreTrainedModel,
    framing: Framing,
    questions: Sequence[Question],
    note: Note,
    progress: Progress | None = None,
    longest: int | None = None,
) -> list[Outcome]:
    """Of the questions that fit, with their replies, in their length, `longest` and the window."""
    sizes, window = [framing.size(question) for question in questions], window_size(model)
    kept: list[tuple[Question, int]] = []
    skipped: Counter[tuple[str, int | None, int]] = Counter()
    for question, size in zip(questions, sizes, strict=True):
        limit = min(filter(None, (question.length, longest, window)), default=size)
        if size <= limit:
            kept.append((question, size))
        else:
            skipped[question.task, question.length, limit] += 1
    if not kept:
        raise ValueError(
            f"No question fits in {max(limit for *_, limit in skipped):,} tokens: the shortest "
            f"takes {min(sizes):,} with its reply. Allow more, or use a model with a longer window."
        )
    totals = Counter((question.task, question.length) for question in questions)
    for (task, length, limit), count in skipped.items():
        note(
            f"{task}: skipped {count:,} of {totals[task, length]:,} questions, which take more "
            f"than {limit:,} tokens with their replies."
        )
    requests = [
        Request(framing.prompt(x), framing.reply_tokens(x), stop=x.stop, raw=framing.is_raw(x))
        for x, _ in kept
    ]
    replies = generate(model, framing.tokenizer, requests, progress, "questions")
    return [
        Outcome(question, size - request.max_tokens, reply.text, question.score(reply.text))
        for (question, size), request, reply in zip(kept, requests, replies, strict=True)
    ]


def surprises_by_length(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    text: str,
    lengths: Sequence[int],
    *,
    targets: int,
    count: int,
    progress: Progress | None = None,
) -> dict[int, list[TextLoss]]:
    """For each length, `count` passages of `targets` tokens, spread evenly and not overlapping.

    A length counts the passage, its context and the start token, if the tokenizer adds one.
    """
    tokens = tokenizer.encode(text, add_special_tokens=False, verbose=False)
    opening = [x for x in tokenizer.encode(text[:100])[:1] if x == tokenizer.bos_token_id]
    longest = max(lengths)
    if len(tokens) < (needed := longest + (count - 1) * targets):
        raise ValueError(
            f"The text has {len(tokens):,} tokens, and {count} passages at the length {longest:,} "
            f"take {needed:,}. Give more text, or lower `lengths` or `count`."
        )
    ends = [longest + i * (len(tokens) - longest) // max(1, count - 1) for i in range(count)]
    passages = [tokens[end - targets : end] for end in ends]
    sizes = [len(str(tokenizer.decode(passage)).encode()) for passage in passages]
    pairs = [
        (opening + tokens[end - length + len(opening) : end - targets], passage)
        for length in lengths
        for end, passage in zip(ends, passages, strict=True)
    ]
    found = iter(token_likelihoods(model, pairs, progress, "passages"))
    return {
        length: [TextLoss(-next(found).log_probability, targets, size) for size in sizes]
        for length in lengths
    }
