"""The stage `eval.context_perplexity`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveInt

from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, stage


def _check(lengths: tuple[int, ...], targets: int, **others: object) -> None:
    if min(lengths) <= targets:
        raise ValueError(
            f"A length of {min(lengths)} leaves no context before {targets} `targets`. "
            "Raise it, or lower `targets`."
        )


@stage(check=_check, cpu="auto", gpu="auto")
def context_perplexity(
    ctx: Context,
    model: Path,
    *,
    text: Path | list[Path] | None = None,
    lengths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (128, 512, 2048),
    targets: PositiveInt = 64,
    count: PositiveInt = 16,
    dtype: Dtype = "auto",
) -> None:
    """Measure perplexity on the same passages after contexts of several lengths.

    It logs `perplexity_LENGTH` and `bits_per_byte_LENGTH`. The passages' places depend on the
    longest length. The default biographies are unrelated to one another, so use a book to see what
    a long context is worth.

    Args:
        model: Any model.
        text: Files or folders of text; by default invented biographies.
        lengths: In the model's tokens, with the passage.
        targets: The tokens in a passage, which are the ones scored.
        count: Passages, spread evenly over the text.
        dtype: Of the model.
    """
    from retentia.components.evaluation.perplexity import bits_per_byte, perplexity
    from retentia.components.long_context.asking import surprises_by_length, usable_lengths
    from retentia.components.long_context.prose import read_prose
    from retentia.components.models.folder import load_model, load_tokenizer

    prose = read_prose(text, max(lengths) + count * targets, ctx.note)
    reader = load_model(model, device=ctx.device, dtype=dtype)
    found = surprises_by_length(
        reader, load_tokenizer(model), prose, usable_lengths(reader, lengths, ctx.note),
        targets=targets, count=count, progress=ctx.progress,
    )  # fmt: skip
    for length, passages in found.items():
        ctx.log({f"{x.__name__}_{length}": x(passages) for x in (perplexity, bits_per_byte)})
        ctx.log_samples(
            {"length": length, "passage": index, "perplexity": perplexity([passage])}
            for index, passage in enumerate(passages)
        )
