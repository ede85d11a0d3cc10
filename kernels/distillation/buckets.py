"""The K + 1 buckets that the loss compares, and the KL between them.

The loss needs only K + 1 numbers of each token's V logits: those of the teacher's top K (`top`),
and the log-sum-exp of all the others (`rest`). The chunked and Triton paths compute just these.
Summing the rest directly, and not as one minus the top K's mass, keeps it exact however small.
"""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class LogitTransform:
    """From a projection x to a logit: `softcap * tanh(scale * x / softcap) / temperature`.

    That is `outer * tanh(inner * x)`, or without a cap `inner * x`.
    """

    temperature: float = 1.0
    softcap: float | None = None
    scale: float = 1.0

    @property
    def inner(self) -> float:
        return self.scale / (self.temperature if self.softcap is None else self.softcap)

    @property
    def outer(self) -> float:
        return 1.0 if self.softcap is None else self.softcap / self.temperature

    def apply_(self, projections: Tensor) -> Tensor:
        """Turn projections into logits, in place."""
        if self.inner != 1.0:
            projections.mul_(self.inner)
        return projections if self.softcap is None else projections.tanh_().mul_(self.outer)

    def slope(self, logits: Tensor) -> Tensor | float:
        """The derivative of the logits by their projections."""
        if self.softcap is None:
            return self.inner
        return logits.square().mul_(-self.inner / self.outer).add_(self.inner * self.outer)


def bucket_divergence(top: Tensor, rest: Tensor, teacher_logprobs: Tensor, *, tail: bool) -> Tensor:
    """KL(teacher || student) per token, from the student's `top` [N, K] and `rest` [N]."""
    student = torch.cat([top, rest[:, None]], dim=1).log_softmax(1)  # [N, K + 1]
    teacher = teacher_logprobs.detach().to(student.dtype)
    if tail:
        # Rounding can leave the top K with slightly more than all of the mass.
        teacher_tail = (-teacher.logsumexp(1, keepdim=True).expm1()).clamp(min=0)
        teacher = torch.cat([teacher, teacher_tail.log()], dim=1)
    else:
        student = student[:, :-1]
    return (teacher.exp() * torch.where(teacher.isneginf(), 0.0, teacher - student)).sum(1)
