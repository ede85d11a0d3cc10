"""The editors by name. Only the selected one's code enters a stage's key."""

from dataclasses import dataclass
from typing import Literal

from retentia.components.naming import Entry, Table

Input = Literal["rehearsal", "statistics", "hypernetwork"]

_PACKAGE = "retentia.components.editing"


@dataclass(frozen=True)
class EditorEntry(Entry):
    """The editor is built as `code(bench, settings)`. Its settings import no torch."""

    inputs: tuple[Input, ...]
    rehearser: str | None  # a family's, as a third argument, if the editor rehearses anew


def _entry(
    code: str, *inputs: Input, settings: str | None = None, rehearser: str | None = None
) -> EditorEntry:
    """By default, the settings of `module:Name` are `module_settings:NameSettings`."""
    settings = settings or code.replace(":", "_settings:") + "Settings"
    return EditorEntry(f"{_PACKAGE}.{code}", f"{_PACKAGE}.{settings}", inputs, rehearser)


ENTRIES = {
    "structural": _entry(
        "cortex:Cortex", "rehearsal", settings="structural_settings:StructuralSettings"
    ),
    "synaptic": _entry("cortex:Cortex", "rehearsal", settings="synaptic_settings:SynapticSettings"),
    "study": _entry("study:Study", "rehearsal"),
    "keyed": _entry("keyed:Keyed", "rehearsal"),
    "gated": _entry("gated:Gated"),
    "recite": _entry("recite:Recite", "rehearsal"),
    "lora-kl": _entry(
        "cortex:Cortex", "rehearsal", settings="baselines.lora_kl_settings:LoraKlSettings"
    ),
    "lora-ce": _entry("baselines.lora_ce:LoraCe", settings="baselines.lora_settings:LoraSettings"),
    "on-policy": _entry("baselines.on_policy:OnPolicy", "rehearsal"),
    "deep-distillation": _entry(
        "baselines.deep_distillation:DeepDistillation",
        rehearser="retentia.components.families.facts.rehearsal:Answerer",
    ),
    "test-time": _entry("baselines.context_training:ContextTraining", "rehearsal"),
    "cms": _entry("cms:ContinuumEditor"),
    "rome": _entry("baselines.rome:Rome", "statistics"),
    "memit": _entry("baselines.memit:Memit", "statistics"),
    "alphaedit": _entry("baselines.alphaedit:AlphaEdit", "statistics"),
    "wise": _entry("baselines.wise:Wise", "rehearsal"),
    "mend": _entry("baselines.mend:Mend", "hypernetwork"),
    "ft-m": _entry("baselines.ft_m:FtM"),
    "locft": _entry("baselines.locft:LocFt"),
    "ultraedit": _entry("baselines.ultraedit:UltraEdit"),
    "retrieval": _entry("baselines.retrieval:Retrieval"),
}
EDITORS = Table("editor", ENTRIES)
