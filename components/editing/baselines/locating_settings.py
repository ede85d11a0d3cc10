"""The settings that ROME, MEMIT and AlphaEdit share. Importing this does not import torch."""

from dataclasses import dataclass
from typing import Literal

from retentia.components.naming import Count, CountOrZero, Positive, Settings, Weight


@dataclass(frozen=True)
class ValueSettings(Settings):
    """How a fact is posed, and how its value is sought. Sizes are relative to the stream's norm.

    Args:
        prompt: `chat` asks through the chat template, and teaches the answer with the end of the
            turn. `bare` is the papers' form: the answer continues the question.
        prefixes: Sampled texts to put before the question. It is also asked without one.
        contexts_per_step: How many of those contexts a step takes, in turn. Null takes all, as
            the papers do.
        steps: The most Adam steps per record.
        lr: The length of the first step, as a share of the residual stream's.
        clamp: The longest change of the value, in the same unit.
        weight_decay: Weighs the change's squared length.
        essence: Weighs the KL divergence of the next token after "SUBJECT is a".
        stop_loss: Stop once the answer's loss per token is below this.
    """

    prompt: Literal["chat", "bare"] = "chat"
    prefixes: CountOrZero = 2
    contexts_per_step: Count | None = 1
    steps: Count = 18
    lr: Positive = 0.35
    clamp: Positive = 3.0
    weight_decay: Weight = 0.01
    essence: Weight = 0.0625
    stop_loss: Weight = 0.05
