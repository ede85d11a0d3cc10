"""The settings that ROME, MEMIT and AlphaEdit share. Importing this does not import torch."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ValueSettings:
    """How a fact is posed, and how its value is sought. Sizes are relative to the stream's norm.

    Args:
        prompt: `chat` asks through the chat template, and teaches the answer with the end of the
            turn. `bare` is the papers' form: the answer continues the question.
        prefixes: Sampled texts to put before the question. It is also asked without one.
        contexts_per_step: How many of those contexts a step takes, in turn. Null takes all, as
            the papers do.
        steps: The most Adam steps per record.
        lr: The length of the first step.
        clamp: The longest change of the value.
        weight_decay: Weighs the change's squared length.
        essence: Weighs the KL divergence of the next token after "SUBJECT is a".
        stop_loss: Stop once the answer's loss per token is below this.
    """

    prompt: Literal["chat", "bare"] = "chat"
    prefixes: int = 2
    contexts_per_step: int | None = 1
    steps: int = 18
    lr: float = 0.35
    clamp: float = 3.0
    weight_decay: float = 0.01
    essence: float = 0.0625
    stop_loss: float = 0.05

    def __post_init__(self) -> None:
        if self.prompt not in ("chat", "bare"):
            raise ValueError(f"prompt is '{self.prompt}'. Use chat or bare.")
        self._require_positive("steps", "lr", "clamp", "contexts_per_step")
        for name in ("prefixes", "weight_decay", "essence", "stop_loss"):
            if not 0 <= getattr(self, name) < math.inf:
                raise ValueError(f"{name} is {getattr(self, name)}. Use a number from 0 up.")

    def _require_positive(self, *names: str) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise ValueError(f"{name} is {value}. Use a number above 0.")
