"""The paper's form of a sequence, in which the previous model rehearses each record."""

from collections.abc import Sequence
from pathlib import Path

from retentia.components.data.examples import Example, load_origin
from retentia.components.data.records import Probe, Record
from retentia.components.editing.interface import Bench, Case
from retentia.components.families.facts.rehearsal import in_sequence, rehearse_facts
from retentia.components.families.facts.settings import RehearsalSettings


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
    [made] = rehearse_facts(bench.model, bench.tokenizer, [case.fact], [case.label], settings)
    return in_sequence(made, edits[: case.record + 1], probes)
