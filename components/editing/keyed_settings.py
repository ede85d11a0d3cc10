"""The settings of the editor `keyed`. Importing this does not import torch."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from retentia.components.cortex.settings import AIMING_OPTIONS, STRUCTURAL_OPTIONS, CortexSettings
from retentia.components.naming import Bounds, Count, CountOrZero, Positive

Threshold = Annotated[float, Bounds("a share from 0 to below 1", ge=0, lt=1)]


@dataclass(frozen=True)
class KeyedSettings(CortexSettings):
    """Retentia's own: a new FFN channel for each token of the answer, gated by a classifier.

    Args:
        layers: The one layer of the keys, as START:STOP. Three layers below it tag the subjects.
            `auto` is the last but one, or the last where the FFN's output is normalised.
        lr: The peak learning rate, in units of the residual stream's scale.
        top_k: How many of the teacher's likeliest tokens are matched. A channel promotes one.
        tail: Count all other tokens as one more bucket, which makes a true KL.
        replayed: The most stored queries that serve as one edit's negatives.
        threshold: Where the key of an answer's first token opens, between the examples that are
            to stay (0) and the fact's (1). Lower reaches more paraphrases, and more neighbours.
        later_threshold: The same for the keys of its other tokens.
        reach: The share by which the flag of a subject's only fact is louder, to reach more
            wordings. Where a subject has several, each is a chance to spill, and none gets it.
        key_ridge: The penalty on how far a key varies over ordinary text. Lower fits more tightly.
        decoys: Replies per record that end in the answer out of place, where keys must stay shut.
        requests: Tasks per record that name its subject, such as for a joke, where they must too.
        generic_recasts: Other forms of each generic question, at whose end keys must stay shut.
        tag_steps: The steps that train, once, how tags reach the keys. 0 tags no subject.
        similar_names: Names per subject that differ from it a little, and are not to be tagged.
    """

    # The write has its own shape, and its steps need no example but the fact's.
    fixed = (
        *("write", "seed", "width", "attention", *STRUCTURAL_OPTIONS, *AIMING_OPTIONS),
        *("nearby_batch", "generic_batch", "replay_batch", "kept_tokens"),
        *("retention_weight", "opening_share", "lora_scale", "generic_per_edit"),
        *("epochs", "epoch_batch", "stop_loss", "renormalise", "mse_after_norm", "certain_answer"),
    )

    write: str = "retentia.components.editing.keyed:KeyedWrite"
    layers: str = "auto"
    lr: Positive = 0.5
    steps: Count = 6
    fact_batch: Count = 4
    generic_batch: CountOrZero = 0
    top_k: Count = 1
    tail: bool = False
    replay: Literal["queries", "pairs", "none"] = "pairs"

    threshold: Threshold = 0.57
    later_threshold: Threshold = 0.55
    reach: Annotated[float, Bounds("a share from 0 to 1", ge=0, le=1)] = 0.4
    key_ridge: Positive = 0.12
    decoys: CountOrZero = 12
    requests: CountOrZero = 18
    generic_recasts: CountOrZero = 0
    tag_steps: CountOrZero = 400
    similar_names: CountOrZero = 48

    def __post_init__(self) -> None:
        if self.layers == "auto":
            self.placed(normalised=False)  # which checks the others
        else:
            super().__post_init__()

    def placed(self, *, normalised: bool) -> "KeyedSettings":
        """A normalised output cannot be loud, so a later layer would overrule it."""
        layers = "-1:" if normalised else "-2:-1"
        return replace(self, layers=layers) if self.layers == "auto" else self
