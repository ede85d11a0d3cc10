"""The original model's replies, kept record by record for every later scoring."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from retentia.components.data.records import Record
from retentia.components.evaluation.items import Item, edit_items
from retentia.components.evaluation.outcomes import Baseline
from retentia.orchestration import Context
from retentia.pipelines.parts import memo_each

if TYPE_CHECKING:
    from retentia.components.families.facts.conditions import Examiner, Model


def stored_baselines(
    ctx: Context,
    examiner: Examiner,
    original: Callable[[], Model],
    shared: Sequence[object],
    edits: Sequence[Record],
    records: Sequence[int],
    general: Sequence[Item],
) -> list[tuple[Item, Baseline]]:
    """The items of `records` and the probe's. `shared` identifies the model and its dtype."""

    def ask_edits(missing: list[int]) -> list[list[Baseline]]:
        return examiner.edit_baselines(original(), edits, [records[index] for index in missing])

    def ask_probe(_: list[int]) -> list[list[Baseline]]:
        return [examiner.general_baselines(original(), general)]

    shared = [*shared, examiner.reply_tokens]
    groups = memo_each(ctx, list[Baseline], shared, [edits[x] for x in records], ask_edits)
    groups += memo_each(ctx, list[Baseline], shared, [general], ask_probe)
    items = [item for record in records for item in edit_items(edits[record], record)]
    return list(zip([*items, *general], (x for group in groups for x in group), strict=True))
