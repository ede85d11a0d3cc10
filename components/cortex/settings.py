"""The settings of consolidation, and their defaults. Importing this does not import torch."""

import math
import re
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ConsolidationSettings:
    """`retentia stages cortex.consolidate` explains each field."""

    write: str = "structural"
    width: int = 32
    layers: str = "50%:"
    init: Literal["linear", "copy"] = "linear"
    whiten: bool = True
    experts: Literal["shared", "separate"] = "shared"
    attention: bool = False
    fit: Literal["gradient", "closed_form", "both"] = "gradient"
    ridge: float = 0.0
    protocol: Literal["batch", "single"] = "batch"

    lr: float = 1e-2
    warmup: float = 0.1
    weight_decay: float = 0.0
    clip: float = 1.0
    steps: int | None = None
    rounds: int = 72
    fact_batch: int = 12
    nearby_batch: int = 5
    generic_batch: int = 3

    temperature: float = 1.0
    top_k: int = 32
    tail: bool = True
    alpha: float = 0.0
    beta: float = 1.0
    retention_weight: float = 1.5
    opening_share: float = 0.4
    silence: float = 4.0
    loss_on: Literal["answer", "question_and_answer"] = "answer"
    average: Literal["example", "token"] = "example"

    seed: int = 0
    activation_checkpointing: bool = False
    pack_tokens: int | None = None

    def __post_init__(self) -> None:
        _parse_layers(self.layers)
        if self.alpha == 0 and self.beta == 0:
            raise ValueError("alpha and beta are both 0, which leaves no loss. Raise one of them.")
        if self.fit != "gradient" and self.write == "synaptic":
            raise ValueError(
                f"fit '{self.fit}' solves for the down projection of new channels, and a synaptic "
                "write has none. Use write: structural, or fit: gradient."
            )
        if self.fit == "closed_form" and self.attention:
            raise ValueError(
                "fit 'closed_form' takes no gradient steps, so it would leave attention untrained. "
                "Use fit: both, or attention: false."
            )

    def steps_for(self, facts: int) -> int:
        """`steps`, or else enough of them to draw each of the facts `rounds` times."""
        return self.steps or math.ceil(self.rounds * max(1, facts / self.fact_batch))

    def written_layers(self, depth: int) -> range:
        """The layers that `layers` selects in a model with `depth` of them."""
        start, stop = (
            None if not end else int(end[:-1]) * depth // 100 if "%" in end else int(end)
            for end in _parse_layers(self.layers)
        )
        chosen = range(depth)[start:stop]
        if not chosen or max(abs(start or 0), abs(stop or 0)) > depth:
            raise ValueError(
                f"layers '{self.layers}' does not fit a model of {depth} layers. "
                f"Give a range within 0:{depth}."
            )
        return chosen


def _parse_layers(text: str) -> tuple[str, str]:
    end = r"(-?\d+|\d+%|)"
    match = re.fullmatch(f"{end}:{end}", ":" if text == "all" else text.replace(" ", ""))
    if match is None:
        raise ValueError(
            f"layers '{text}' is not a range. Write 'all', or START:STOP as in Python, in layers "
            "or in percent of the depth: '15:30', '-8:' or '50%:'."
        )
    return match[1], match[2]


WRITES = {
    "structural": "retentia.components.cortex.writes.structural:StructuralWrite",
    "synaptic": "retentia.components.cortex.writes.synaptic:SynapticWrite",
}
