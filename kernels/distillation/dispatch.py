"""The top-K distillation loss: checks its inputs and takes the fastest path that works."""

import math

import torch
from torch import Tensor

from retentia.kernels.distillation.buckets import LogitTransform, bucket_divergence
from retentia.kernels.distillation.chunked import chunked_buckets

# Log-probabilities stored in bfloat16 can add up to a few percent more than 1.
_LARGEST_TEACHER_MASS = 1.05


def topk_distillation_loss(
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
    """KL(teacher || student) for each of N tokens, without ever holding the [N, V] logits.

    The student is the softmax, over the whole vocabulary, of
    `softcap * tanh(scale * (hidden @ weight.T + bias) / softcap) / temperature`.
    Gradients reach `hidden`, `weight` and `bias`; the teacher is a constant.

    Args:
        hidden: [N, d], the input of the output projection.
        weight: [V, d], in the dtype of `hidden` unless autocast is on.
        indices: [N, K], the teacher's top K tokens, distinct within a row, in any order.
        teacher_logprobs: [N, K], at `temperature` and normalised over the whole vocabulary.
        bias: [V].
        temperature: divides the student's logits. The loss is not multiplied by its square.
        tail: count all other tokens as one more bucket, which makes a true KL. Otherwise sum
            over the top K alone, which can be negative.
        softcap: bound on the logits, as in Gemma 2.
        scale: factor on the logits, as in Granite and Cohere.

    Returns:
        [N] in float32 (float64 for float64 inputs).
    """
    _check_settings(temperature, softcap, scale)
    _check_layout(hidden, weight, bias, indices, teacher_logprobs)
    _check_targets(indices, teacher_logprobs, vocabulary=len(weight))
    device = hidden.device.type
    if torch.is_autocast_enabled(device) and hidden.dtype != torch.float64:
        dtype = torch.get_autocast_dtype(device)
        hidden, weight = hidden.to(dtype), weight.to(dtype)
    if hidden.dtype != weight.dtype:
        raise ValueError(
            f"hidden is {hidden.dtype} but weight is {weight.dtype}; cast one, or use autocast"
        )

    transform = LogitTransform(temperature, softcap, scale)
    with torch.autocast(device, enabled=False):
        top, rest = chunked_buckets(hidden, weight, bias, indices.long(), transform)
        has_tail = tail and indices.shape[1] < len(weight)
        return bucket_divergence(top, rest, teacher_logprobs, tail=has_tail)


def _check_settings(temperature: float, softcap: float | None, scale: float) -> None:
    for name, value in {"temperature": temperature, "softcap": softcap, "scale": scale}.items():
        if value is not None and not 0 < value < math.inf:
            raise ValueError(f"{name} must be positive and finite, not {value}")


def _check_layout(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, indices: Tensor, teacher_logprobs: Tensor
) -> None:
    if hidden.ndim != 2:
        raise ValueError(
            f"hidden must be [tokens, width], not {list(hidden.shape)}; flatten the batch first"
        )
    tokens, width = hidden.shape
    if weight.ndim != 2 or weight.shape[1] != width:
        raise ValueError(f"weight must be [vocabulary, {width}], not {list(weight.shape)}")
    vocabulary = len(weight)
    if bias is not None and bias.shape != (vocabulary,):
        raise ValueError(f"bias must be [{vocabulary}], not {list(bias.shape)}")
    if indices.ndim != 2 or len(indices) != tokens or not 1 <= indices.shape[1] <= vocabulary:
        raise ValueError(
            f"indices must be [{tokens}, K] with K from 1 to {vocabulary}, "
            f"not {list(indices.shape)}"
        )
    if teacher_logprobs.shape != indices.shape:
        raise ValueError(
            f"teacher_logprobs must be {list(indices.shape)} like indices, "
            f"not {list(teacher_logprobs.shape)}"
        )
    if indices.dtype not in (torch.int32, torch.int64):
        raise ValueError(f"indices must be int32 or int64, not {indices.dtype}")

    floats = {"hidden": hidden, "weight": weight, "teacher_logprobs": teacher_logprobs}
    if bias is not None:
        floats["bias"] = bias
    for name, tensor in floats.items():
        if not tensor.is_floating_point():
            raise ValueError(f"{name} must be floating point, not {tensor.dtype}")
    for name, tensor in (floats | {"indices": indices}).items():
        if tensor.device != hidden.device:
            raise ValueError(f"{name} is on {tensor.device} but hidden is on {hidden.device}")


def _check_targets(indices: Tensor, teacher_logprobs: Tensor, vocabulary: int) -> None:
    ordered = indices.sort(dim=1).values
    mass = teacher_logprobs.detach().float().exp().sum(1)
    faults = [
        (ordered[:, 0] < 0) | (ordered[:, -1] >= vocabulary),
        (ordered[:, 1:] == ordered[:, :-1]).any(1),
        mass > _LARGEST_TEACHER_MASS,
    ]
    outside, repeated, unnormalised = torch.stack(faults).any(1).tolist()  # one wait for a GPU
    if outside:
        raise ValueError(
            f"indices must lie in [0, {vocabulary}); do teacher and student share a vocabulary?"
        )
    if repeated:
        raise ValueError("indices must be distinct within each row, as torch.topk gives them")
    if unnormalised:
        raise ValueError(
            "teacher_logprobs add up to a probability above 1; "
            "take the top K of log_softmax(logits / temperature), not of the logits"
        )
