"""A model's loss on the same tokens after ever more of the text before them."""

from collections.abc import Sequence

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from retentia.components.evaluation.suites.surprise import Surprise
from retentia.components.models.generation import Progress
from retentia.components.models.likelihood import token_likelihoods


def surprises_by_length(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    text: str,
    lengths: Sequence[int],
    *,
    targets: int,
    count: int,
    progress: Progress | None = None,
) -> dict[int, list[Surprise]]:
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
        length: [Surprise(-next(found).log_probability, targets, size) for size in sizes]
        for length in lengths
    }
