"""Scores a sequence at its checkups, and logs the curves."""

from collections.abc import Sequence

from retentia.components.data.records import Probe, Record
from retentia.components.editing.interface import Bench
from retentia.components.evaluation.checkups import accuracy_by_age, age
from retentia.components.evaluation.items import general_items
from retentia.components.evaluation.outcomes import Outcome
from retentia.components.evaluation.scorecard import score
from retentia.components.families.facts.conditions import Examiner
from retentia.orchestration import Context, Part
from retentia.pipelines.baselines import stored_baselines
from retentia.pipelines.parts import memo_each


class Watch:
    """Build it before the first edit, while `bench.model` can give the original's replies."""

    def __init__(
        self,
        ctx: Context,
        bench: Bench,
        original: Sequence[object],  # identifies the model and its dtype
        edits: Sequence[Record],
        probes: Sequence[Probe],
        checkups: dict[int, list[int]],
        reply_tokens: int,
    ) -> None:
        self._ctx, self._model, self._checkups = ctx, bench.model, checkups
        self._examiner = Examiner(bench.tokenizer, reply_tokens, ctx.progress)
        self._outcomes: dict[int, list[Outcome]] = {}
        self._missing: set[str] = set()
        records = sorted({record for asked in checkups.values() for record in asked})
        self._baselines = records and stored_baselines(
            ctx,
            self._examiner,
            lambda: bench.model,
            original,
            edits,
            records,
            general_items(probes),
        )

    def after(self, count: int, edit: Part) -> None:
        """Score the model, which has `count` edits and `edit` as its last, if a checkup is due."""
        if count not in self._checkups:
            return
        records = {None, *self._checkups[count]}
        asked = [pair for pair in self._baselines or [] if pair[0].record in records]
        items = [item for item, _ in asked]

        def ask(_: list[int]) -> list[list[str]]:
            return [self._examiner.ask(self._model, items, f"replies after edit {count}")]

        shared = [edit, self._examiner.reply_tokens]
        [replies] = memo_each(self._ctx, list[str], shared, [items], ask)
        outcomes = [Outcome(*pair, reply) for pair, reply in zip(asked, replies, strict=True)]
        card = score(outcomes)
        self._outcomes[count] = outcomes
        self._ctx.log(card.rates | card.raw, count, percent=True)
        self._ctx.log_samples({"edit": count, "age": age(x, count)} | x.sample() for x in outcomes)
        for name in card.missing.keys() - self._missing:
            self._ctx.note(f"After edit {count}: {card.missing[name]}")
        self._missing = set(card.missing)

    def finish(self) -> None:
        for own, accuracy in accuracy_by_age(self._outcomes).items():
            self._ctx.log({"accuracy_by_age": accuracy}, own, percent=True)
