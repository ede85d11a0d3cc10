"""The paper's form of a sequence, in which the previous model rehearses each record."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from retentia.components.data.examples import Example, load_origin
from retentia.components.data.holdout import without_held_out_in_sequence
from retentia.components.data.records import Probe, Record
from retentia.components.editing.interface import Bench, Case
from retentia.components.families.facts.rehearsal import rehearse_facts
from retentia.components.families.facts.settings import RehearsalSettings
from retentia.components.models.generation import ChatModel


def rehearsal_settings(rehearsal: Path | None) -> RehearsalSettings:
    origin = load_origin(rehearsal) if rehearsal else None
    if origin is None or origin.settings is None:
        raise ValueError(
            "`rehearsed_by: previous` needs an editor that takes a rehearsal, and a "
            "cortex.rehearse stage for the settings and the generic examples."
        )
    return RehearsalSettings(**origin.settings)


def rehearse_anew(
    bench: Bench,
    settings: RehearsalSettings,
    edits: Sequence[Record],
    probes: Sequence[Probe],
    case: Case,
) -> list[Example]:
    """The case's examples, from `bench.model` as it now is."""
    lm = ChatModel(bench.model, bench.tokenizer)
    [made] = rehearse_facts(lm, {case.record: case.fact}, settings)
    examples = [replace(example, record=case.record) for example in made.examples]
    return without_held_out_in_sequence(examples, edits, probes)
