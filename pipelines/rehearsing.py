"""Finishes the rehearsal of some materials. Every family's rehearsal stage ends here."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from retentia.components.data.edits import load_records
from retentia.components.data.examples import Example, Origin, save_examples, save_origin
from retentia.components.data.holdout import leaked, without_held_out
from retentia.components.data.messages import listing
from retentia.components.data.probes import read_probes
from retentia.components.data.questions import read_questions
from retentia.components.data.records import taught
from retentia.components.families.facts.rehearsal import rehearse_generic
from retentia.components.models.folder import load_model, load_tokenizer
from retentia.components.models.precision import Dtype, choose_dtype
from retentia.orchestration import Context
from retentia.pipelines.parts import memo_each


class Rehearser:
    """A model that is loaded when it is first needed, and the ingredients that identify it."""

    def __init__(self, ctx: Context, folder: Path, dtype: Dtype) -> None:
        self._ctx = ctx
        self.tokenizer = load_tokenizer(folder)
        self.model = cache(lambda: load_model(folder, device=ctx.device, dtype=dtype))
        self.ingredients: list[object] = [folder, str(choose_dtype(dtype, ctx.device))]

    def generic(self, questions: Path, tokens: int) -> list[Example]:
        """The model's own replies to a file of questions, which an edit is to keep."""
        return self.replies(read_questions(questions, self._ctx.note), tokens)

    def replies(self, asked: Sequence[str], tokens: int) -> list[Example]:
        ctx = self._ctx

        def answer(_: list[int]) -> list[list[Example]]:
            return [rehearse_generic(self.model(), self.tokenizer, asked, tokens, ctx.progress)]

        return memo_each(ctx, list[Example], [*self.ingredients, tokens], [asked], answer)[0]


def save_rehearsal(
    ctx: Context, data: Path, examples: Sequence[Example], probe: Path | None
) -> list[Example]:
    """Write the examples, but for those that ask the probe's questions, and log their counts.

    `data` holds the materials. An example of kind `fact` teaches the one that its record names.
    """
    records, probes = load_records(data), read_probes(probe, ctx.note) if probe else []
    kept = set(without_held_out([x for x in examples if x.kind != "fact"], records, probes))
    quotes = leaked((x.question for x in probes), [x for x in examples if x.kind == "fact"])
    kept |= {x for x in examples if x.kind == "fact" and not (quotes and leaked(quotes, [x]))}
    saved = [example for example in examples if example in kept]
    save_examples(saved, ctx.output)
    stated = taught(records)
    save_origin(Origin(stated, None, joint=False), ctx.output)
    kinds = Counter(example.kind for example in saved)
    ctx.log({f"{kind}_examples": kinds[kind] for kind in ("fact", "nearby", "generic")})
    ctx.log({"withheld_examples": len(examples) - len(saved)})
    covered = {example.record for example in saved if example.kind == "fact"}
    if left := [x.question for number, x in enumerate(records) if number not in covered]:
        ctx.note(
            f"The rehearsal has no example for {len(left)} of {len(records)} records: "
            f"{listing(left, separator='; ')}. They are not taught, and still count in the scores."
        )
    return saved
