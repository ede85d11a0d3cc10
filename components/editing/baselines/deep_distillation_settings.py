"""The settings of the editor deep-distillation. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.editing.baselines.lora_settings import AdapterSettings


@dataclass(frozen=True)
class DeepDistillationSettings(AdapterSettings):
    """Deep context distillation.

    Args:
        rank: of the adapter on each attention and FFN projection.
        layers: those to write: "all", or a range such as "20:30", "-8:" or "50%:".
        lr: the learning rate of Adam.
        epochs: the most passes over the records; for one record, the most steps.
        batch: records a step.
        stop_loss: stop once every token's KL is below this; 0 never stops early.
        questions: per record, for the teacher to answer: its own, then other wordings.
        proposals: wordings that the model samples; rules make up the number.
        summaries: that the model samples of a record's passage, where it has one.
        summary_tokens: the most that a summary takes.
        hidden_weight: of the hidden states' loss beside the KL.
    """

    lr: float = 5e-4
    epochs: int = 12
    stop_loss: float = 0.4
    questions: int = 2
    proposals: int = 0
    summaries: int = 2
    summary_tokens: int = 48
    hidden_weight: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_positive("questions", "summary_tokens")
        self._require_not_negative("proposals", "summaries", "hidden_weight")
