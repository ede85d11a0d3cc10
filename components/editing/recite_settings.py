"""The options of the editor `recite`. Importing this does not import torch."""

import math
from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class ReciteSettings:
    """How the keys are fitted.

    Args:
        readings: How many of an answer's examples are read to its end.
        opening_tokens: How much of the answer is read in the others. That is where the question
            still shows in the model's states.
        epochs: Passes over the states that were read. They do not run the model.
        lr: Adam's first learning rate, which falls to zero.
        noise: Is added to the whitened states, so that keys keep a margin.
        threshold: The logit above which an answer opens. Lower reaches more questions, also
            among those that ask for something else.
    """

    readings: int = 10
    opening_tokens: int = 4
    epochs: int = 6
    lr: float = 0.01
    noise: float = 0.8
    threshold: float = -1.0

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            least = {"noise": value >= 0, "threshold": True}.get(name, value > 0)
            if not (least and math.isfinite(value)):
                wanted = "a finite number" if name == "threshold" else "a number above 0"
                raise ValueError(f"{name} cannot be {value}. Give {wanted}.")
