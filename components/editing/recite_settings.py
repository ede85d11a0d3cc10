"""The options of the editor `recite`. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.naming import Count, Finite, Positive, Settings, Weight


@dataclass(frozen=True)
class ReciteSettings(Settings):
    """Retentia's own: new FFN channels that find a rehearsed answer, and then spell it out.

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

    readings: Count = 10
    opening_tokens: Count = 4
    epochs: Count = 6
    lr: Positive = 0.01
    noise: Weight = 0.8
    threshold: Finite = -1.0
