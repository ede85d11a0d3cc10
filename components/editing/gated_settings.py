"""The settings of the editor `gated`. Importing this does not import torch."""

from dataclasses import dataclass
from typing import Annotated

from retentia.components.editing.baselines.locating_settings import ValueSettings
from retentia.components.models.layer_ranges import check_layer
from retentia.components.naming import Bounds, Count, CountOrZero, Positive, Weight


@dataclass(frozen=True)
class GatedSettings(ValueSettings):
    """Retentia's own, for long sequences: ROME's value, in two new channels that a name opens.

    It needs no rehearsal, and each record needs a `subject`. The channels know the subject and not
    the question, so most other questions about that subject get the taught answer too.

    Args:
        layer: The layer of the new channels: its number from 0, or a share of the depth.
        prefixes: Sampled texts that take turns as a system prompt, as an earlier exchange and as
            text before the question. It is also asked without one.
        steps: The most Adam steps for each fact about the subject.
        essence: Weighs the KL divergence on the follow-ups, or without any after "SUBJECT is a".
        stop_loss: Stop once the answer's loss per token and that term together are below this.
        follow_ups: Turns after the question and its answer, whose replies are to stay as they are.
        threshold: Where the channels begin to open, between other text (0) and the subject (1).
        similar_names: Names that differ a little from the subject, at which they must stay shut.
        ordinary_tokens: About how many tokens the model samples once, as text to stay shut on.
    """

    prefixes: CountOrZero = 3
    steps: Count = 40
    lr: Positive = 0.8
    clamp: Positive = 4.0
    weight_decay: Weight = 0.003
    essence: Weight = 0.3
    stop_loss: Weight = 0.1
    follow_ups: CountOrZero = 5
    layer: int | str = "50%"
    threshold: Annotated[float, Bounds("a share from 0 to 0.8", ge=0, le=0.8)] = 0.5
    similar_names: CountOrZero = 4
    ordinary_tokens: Count = 4096

    def __post_init__(self) -> None:
        super().__post_init__()
        check_layer(self.layer)
