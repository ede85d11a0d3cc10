"""The settings of the editor on-policy. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.editing.baselines.lora_settings import AdapterSettings


@dataclass(frozen=True)
class OnPolicySettings(AdapterSettings):
    """On-policy context distillation.

    Args:
        rank: of the adapter on each attention and FFN projection.
        layers: those to write: "all", or a range such as "20:30", "-8:" or "50%:".
        lr: the learning rate of Adam.
        epochs: the most passes over the records; for one record, the most steps.
        batch: records a step.
        stop_loss: stop once all replies are whole and every token's loss is below this; 0 never
            stops early.
        questions: how many of a record's rehearsed questions the student replies to.
        sampling_temperature: of the student's replies; 0 is greedy.
        cut_below: a reply ends at a token whose probability for the teacher is under this share
            of its best token's; 0 never cuts.
        teacher_temperature: below 1, sharpens the teacher.
        forward_weight: of a forward KL that is added at the same tokens; 0 is the paper's loss.
    """

    epochs: int = 20
    stop_loss: float = 1.2
    questions: int = 1
    sampling_temperature: float = 0.7
    cut_below: float = 0.55
    teacher_temperature: float = 1.0
    forward_weight: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_positive("questions", "teacher_temperature")
        self._require_not_negative("sampling_temperature", "forward_weight")
        if not 0 <= self.cut_below <= 1:
            raise ValueError(f"cut_below is {self.cut_below}. Give a share from 0 to 1.")
