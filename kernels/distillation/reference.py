"""The top-K distillation loss on whole logits, in plain PyTorch: what other paths must equal."""

import torch
from torch import Tensor


def reference_loss(
    hidden: Tensor,
    weight: Tensor,
    indices: Tensor,
    teacher_logprobs: Tensor,
    *,
    bias: Tensor | None = None,
    temperature: float = 1.0,
    tail: bool = True,
    softcap: float | None = None,
    scale: float = 1.0,
) -> Tensor:
    """Per-token KL as `topk_distillation_loss` defines it, computed in float32 or wider."""
    dtype = torch.promote_types(hidden.dtype, torch.float32)
    logits = hidden.to(dtype) @ weight.to(dtype).T  # [N, V]
    if bias is not None:
        logits = logits + bias.to(dtype)
    logits = logits * scale
    if softcap is not None:
        logits = softcap * torch.tanh(logits / softcap)
    logprobs = torch.log_softmax(logits / temperature, dim=1)

    teacher = teacher_logprobs.detach().to(dtype)  # [N, K]
    student = logprobs.gather(1, indices.long())
    loss = (teacher.exp() * torch.where(teacher.isneginf(), 0.0, teacher - student)).sum(1)
    if tail and indices.shape[1] < weight.shape[0]:
        teacher_tail = (1 - teacher.exp().sum(1)).clamp(min=0)
        student_log_tail = logprobs.scatter(1, indices.long(), -torch.inf).logsumexp(1)
        loss = loss + torch.xlogy(teacher_tail, teacher_tail) - teacher_tail * student_log_tail
    return loss
