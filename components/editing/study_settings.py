"""The settings of the editor `study`. Importing this does not import torch."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from retentia.components.cortex.settings import EditorDefaults
from retentia.components.naming import Count, Finite, Share, Weight


@dataclass(frozen=True)
class StudySettings(EditorDefaults):
    """Cortex's Structural write (arXiv 2610.20399), with defaults for a whole document.

    The write is wide and in the last layers, so that the layers below are read once and an epoch is
    cheap. Their states are held in memory. Unlike the paper, it reads most examples only as far as
    it takes to tell their answer from the others, which is what is hardest to learn.

    And it decides once for each reply. Where a prompt asks for what was taught, a gate writes the
    cue, a special token that decoding drops. The write acts only behind that, and any other reply
    stays the original's. So nothing has to be held, and `silence`, `retention_weight`,
    `opening_share` and the options for nearby and generic batches have no effect.

    The metric `cued` says whether an edit works so. It cannot in a sequence, from the first layer
    on, or with `attention`, `alpha`, a closed form or a loss on the question. Nor can it in a
    mixture of experts, behind a norm on the FFN's output, or in a model that has no special token
    to spare or writes a cue already. There the write decides at each token, from one classifier and
    `silence`, and changes other replies more.

    Args:
        width: New channels per layer.
        readings: How many of a given answer's examples are read to its end. Null for all.
        opening_tokens: How far the others are read beyond what it shares with another answer.
        cue: Whether to decide once for each reply, where that can be done.
        threshold: The logit above which the gate writes the cue. Lower reaches more questions, also
            among those that ask for something else.
        near: For each taught example, how many unrelated ones are trained to keep their reply
            behind a cue. They are those on which the gate is likeliest to err.
        kept_whole: Without a cue, the share of generic replies that the steps read beyond their
            first token. The classifier and `silence` cover the others too.
        paced_for: The document's examples that `lr`, `epoch_batch` and `threshold` are meant for.
            With n times as many, the batch grows by √n, the rate falls by its root, and the
            threshold rises by 1.5 ln n.
    """

    background_tokens: ClassVar[int] = 80_000
    silence_tokens: ClassVar[int] = 512

    write: str = "retentia.components.cortex.writes.shut:ShutWrite"
    width: Count = 512
    layers: str = "90%:"
    init: Literal["linear", "sample", "copy", "answers"] = "linear"
    noise: Weight = 0.35
    silence: Weight = 7.0
    guard: bool = False
    epochs: Count | None = 3
    epoch_batch: Count = 24
    kept_tokens: Count | None = 20
    retention_weight: Weight = 1.0
    opening_share: Share = 0.2
    average: Literal["example", "token"] = "token"

    readings: Count | None = 10
    opening_tokens: Count = 5
    cue: bool = True
    threshold: Finite = -0.75
    near: Weight = 0.1
    kept_whole: Share = 0.25
    paced_for: Count = 2000
