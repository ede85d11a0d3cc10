"""The settings of MEND and of its hypernetwork. Importing this does not import torch."""

from dataclasses import dataclass
from typing import Literal

from retentia.components.naming import Count, CountOrZero, Positive, Settings, Weight


@dataclass(frozen=True)
class MendSettings(Settings):
    """MEND (arXiv 2110.11309) turns one gradient into an edit, through a trained hypernetwork.

    A sequence is a sum of edits, from which a superseded one is subtracted again.
    `edit.hypernetwork` trains the network, and lists the departures from the paper.

    Args:
        scale: Multiplies the learned step sizes. Smaller edits disturb each other less.
        gradient: Whose gradient a sequence takes. With the `original` model's it is the sum of
            edits that the network was trained for. The `latest` model's is new to the network.
    """

    scale: Positive = 1.0
    gradient: Literal["original", "latest"] = "original"


@dataclass(frozen=True)
class HypernetworkSettings(Settings):
    """How the hypernetwork is shaped and trained.

    Args:
        layers: How many of the last layers have their FFN matrices edited.
        rank: The rank of the hypernetwork's two layers.
        steps: Optimizer steps.
        edit_batch: Edits on which a step takes its loss.
        most_edits: A step applies from `edit_batch` up to this many together. Give it the length
            of the sequence, or the size of the batch, that the network is for.
        locality_batch: Unrelated questions per step.
        locality_weight: The weight of the KL on unrelated questions, the edit loss's being 1.
        lr: Adam's first learning rate, which decays along a cosine.
        step_size_lr: The same for the logarithms of the learned step sizes.
        seed: Decides the invented facts, how the network starts and what each step draws.
    """

    layers: Count = 3
    rank: Count = 64
    steps: Count = 240
    edit_batch: Count = 10
    most_edits: Count = 50
    locality_batch: Count = 3
    locality_weight: Weight = 1.0
    lr: Positive = 3e-3
    step_size_lr: Positive = 3e-2
    seed: CountOrZero = 0
