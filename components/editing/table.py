"""The editors by name. Only the selected one's code enters a stage's key."""

from typing import Literal, NamedTuple

Input = Literal["rehearsal", "statistics", "hypernetwork"]


class Entry(NamedTuple):
    """The editor is built as `editor(bench, settings)`. Its settings import no torch."""

    editor: str
    settings: str
    inputs: tuple[Input, ...] = ()


def _entry(module: str, name: str, *inputs: Input) -> Entry:
    module = f"retentia.components.{module}"
    return Entry(f"{module}:{name}", f"{module}_settings:{name}Settings", inputs)


ENTRIES = {
    "structural": _entry("editing.cortex.structural", "Structural", "rehearsal"),
    "synaptic": _entry("editing.cortex.synaptic", "Synaptic", "rehearsal"),
    "recite": _entry("editing.recite", "Recite", "rehearsal"),
    "lora-kl": _entry("editing.baselines.lora_kl", "LoraKl", "rehearsal"),
    "lora-ce": _entry("editing.baselines.lora_ce", "LoraCe"),
    "on-policy": _entry("editing.baselines.on_policy", "OnPolicy", "rehearsal"),
    "deep-distillation": _entry("editing.baselines.deep_distillation", "DeepDistillation"),
    "test-time": _entry("editing.baselines.context_training", "ContextTraining"),
    "cms": _entry("editing.cms", "ContinuumEditor"),
    "rome": _entry("editing.baselines.rome", "Rome", "statistics"),
    "memit": _entry("editing.baselines.memit", "Memit", "statistics"),
    "alphaedit": _entry("editing.baselines.alphaedit", "AlphaEdit", "statistics"),
    "wise": _entry("editing.baselines.wise", "Wise", "rehearsal"),
    "mend": _entry("editing.baselines.mend", "Mend", "hypernetwork"),
}

EDITORS = {name: entry.editor for name, entry in ENTRIES.items()}
