"""The top-K distillation loss: checks its inputs and takes the fastest path that works."""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple, get_args

import torch
from torch import Tensor

from retentia.kernels.distillation.buckets import LogitTransform, bucket_divergence
from retentia.kernels.distillation.chunked import chunked_buckets
from retentia.kernels.distillation.reference import reference_loss
from retentia.kernels.runtime.verification import KernelCheck

Backend = Literal["auto", "chunked", "triton"]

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
    backend: Backend = "auto",
) -> Tensor:
    """KL(teacher || student) for each of N tokens, without ever holding the [N, V] logits.

    The student is the softmax, over the whole vocabulary, of
    `softcap * tanh(scale * (hidden @ weight.T + bias) / softcap) / temperature`.
    Gradients reach `hidden`, `weight` and `bias`; the teacher is a constant.

    There are no second derivatives. Matmuls run in the inputs' dtype or autocast's, and the softmax
    in float32. Store `teacher_logprobs` in float32, since the teacher's tail is one minus their
    mass. N = 0, K = V and log-probabilities of -inf are fine. Wrong shapes, indices that repeat or
    lie outside the vocabulary, and probabilities that sum to over 1 raise ValueError. On a GPU
    those checks cost one synchronisation a call.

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
        backend: "auto" takes Triton on a GPU where it has matched the reference, and chunked
            PyTorch elsewhere. "triton" skips that check and never falls back.

    Returns:
        [N] in float32 (float64 for float64 inputs).
    """
    _check_settings(temperature, softcap, scale, backend)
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

    if backend == "auto":
        variant = _Variant(weight.shape[1], biased=bias is not None, capped=softcap is not None)
        backend = "triton" if _CHECK.passes(hidden.device, hidden.dtype, variant) else "chunked"
    buckets = chunked_buckets
    if backend == "triton" and len(hidden) > 0:
        from retentia.kernels.distillation.fused import fused_buckets  # imports Triton

        buckets = fused_buckets

    transform = LogitTransform(temperature, softcap, scale)
    with torch.autocast(device, enabled=False):
        top, rest = buckets(hidden, weight, bias, indices.long(), transform)
        has_tail = tail and indices.shape[1] < len(weight)
        return bucket_divergence(top, rest, teacher_logprobs, tail=has_tail)


class _Variant(NamedTuple):
    width: int
    biased: bool
    capped: bool


def _trial(
    device: torch.device, dtype: torch.dtype, variant: _Variant
) -> tuple[list[Tensor], list[Tensor]]:
    """The loss and its gradients on a small input of odd shape, by Triton and by the reference."""
    tokens, vocabulary, top_k = 133, 2309, 11
    generator = torch.Generator().manual_seed(0)

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu").to(device)

    hidden = normal(tokens, variant.width) * 2 / math.sqrt(variant.width)
    leaves = [hidden, normal(vocabulary, variant.width), normal(vocabulary)][: 2 + variant.biased]
    leaves = [leaf.to(dtype).requires_grad_() for leaf in leaves]
    teacher_logprobs, indices = (3 * normal(tokens, vocabulary)).log_softmax(1).topk(top_k)
    grad_loss = normal(tokens)

    def outcome(loss: Callable[..., Tensor]) -> list[Tensor]:
        value = loss(
            *leaves[:2],
            indices,
            teacher_logprobs,
            bias=leaves[2] if variant.biased else None,
            temperature=0.8,
            softcap=8.0 if variant.capped else None,
        )
        return [value.detach(), *torch.autograd.grad(value, leaves, grad_loss)]

    return outcome(partial(topk_distillation_loss, backend="triton")), outcome(reference_loss)


_CHECK = KernelCheck("the top-K distillation loss", _trial)


def _check_settings(temperature: float, softcap: float | None, scale: float, backend: str) -> None:
    if backend not in get_args(Backend):
        raise ValueError(f"backend must be one of {', '.join(get_args(Backend))}, not {backend!r}")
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
