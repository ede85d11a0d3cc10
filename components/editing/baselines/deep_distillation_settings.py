"""The settings of the editor deep-distillation. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.editing.baselines.lora_settings import LoraSettings
from retentia.components.naming import (
    Count,
    CountOrZero,
    Positive,
    Weight,
)


@dataclass(frozen=True)
class DeepDistillationSettings(LoraSettings):
    """Deep context distillation (arXiv 2503.08727): LoRA, on text written from the context.

    The loss is KL(teacher ‖ student) + Σ_l ‖h_l(teacher) − h_l(student)‖₁ / ‖h_l(teacher)‖₁. See
    `lora-ce` for the adapter. Unlike the paper, it uses templated wordings and keeps only answers
    that hold the fact, since a small model drifts off the subject. Raise `proposals` for the
    paper's way.

    Args:
        stop_loss: Stop once every token's KL is below this. 0 never stops early.
        questions: Questions per record for the teacher to answer: its own, then other wordings.
        proposals: Wordings that the model samples. Templates make up the number.
        summaries: Summaries that the model samples of a record's passage, where it has one.
        summary_tokens: The most tokens in a summary.
        hidden_weight: The weight of the hidden states' loss, the KL's being 1.
    """

    lr: Positive = 5e-4
    epochs: Count = 12
    stop_loss: Weight = 0.4
    questions: Count = 2
    proposals: CountOrZero = 0
    summaries: CountOrZero = 2
    summary_tokens: Count = 48
    hidden_weight: Weight = 1.0
