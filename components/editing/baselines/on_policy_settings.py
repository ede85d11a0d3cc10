"""The settings of the editor on-policy. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.editing.baselines.lora_settings import LoraSettings
from retentia.components.naming import (
    Count,
    Positive,
    Share,
    Weight,
)


@dataclass(frozen=True)
class OnPolicySettings(LoraSettings):
    """On-policy context distillation (arXiv 2602.12275): LoRA, trained on its own replies.

    The loss is KL(student ‖ teacher) over the whole vocabulary. See `lora-ce` for the adapter. It
    departs from the paper in three ways:

    - A forward KL is added, since the reverse one barely moves a token that the student finds
      unlikely. `forward_weight: 0` undoes that.
    - A reply ends where the teacher rejects it, since what follows does not teach the answer.
      `cut_below: 0` undoes that.
    - Replies are sampled from the training passes' logits, with fixed noise, and are no longer than
      the rehearsed answer. That saves all decoding passes.

    Args:
        stop_loss: Stop once all replies are whole and every token's loss is below this. 0 never
            stops early.
        questions: How many of a record's rehearsed questions the student replies to.
        sampling_temperature: For the student's replies. 0 is greedy.
        cut_below: A reply ends at a token whose probability for the teacher is under this share
            of its best token's. 0 never cuts.
        teacher_temperature: Below 1, it sharpens the teacher.
        forward_weight: The weight of a forward KL at the same tokens. 0 is the paper's loss.
    """

    epochs: Count = 20
    stop_loss: Weight = 1.2
    questions: Count = 1
    sampling_temperature: Weight = 0.7
    cut_below: Share = 0.55
    teacher_temperature: Positive = 1.0
    forward_weight: Weight = 1.0
