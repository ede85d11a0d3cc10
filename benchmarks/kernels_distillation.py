"""Time and peak memory of the top-K distillation loss, beside the same loss on whole logits.

    python benchmarks/kernels_distillation.py
    python benchmarks/kernels_distillation.py --shape 4096 2048 128256 1024 --train-head

A step is one forward and one backward pass. Ratios are the whole-logits form's figure over the
row's, from the same run, so above 1 is better.
"""

# Never name a script here kernels.py: Transformers would import it as the `kernels` package.

from collections.abc import Callable, Sequence
from functools import partial

import torch
from measuring import Step, argument_parser, device_and_dtype, print_table
from torch import Tensor

from retentia.kernels.distillation.dispatch import topk_distillation_loss
from retentia.kernels.runtime.verification import triton_runs_on

# tokens, width, vocabulary, K
CPU_SHAPES = [(64, 576, 49152, 32), (256, 576, 49152, 32), (1024, 576, 49152, 1024)]
GPU_SHAPES = [(256, 576, 49152, 32), (4096, 2048, 128256, 32), (4096, 5120, 152064, 1024)]


def whole_logits_loss(hidden: Tensor, weight: Tensor, indices: Tensor, teacher: Tensor) -> Tensor:
    """The loss as usually written. Leaner than the reference: its tail is one minus the top K."""
    student = (hidden @ weight.T).log_softmax(1, dtype=torch.float32).gather(1, indices)
    teacher_tail = (1 - teacher.exp().sum(1)).clamp(min=1e-9)
    student_tail = (1 - student.exp().sum(1)).clamp(min=1e-9)
    top = (teacher.exp() * (teacher - student)).sum(1)
    return top + teacher_tail * (teacher_tail / student_tail).log()


def make_steps(
    shape: Sequence[int],
    device: torch.device,
    dtype: torch.dtype,
    compiled: bool,
    train_head: bool = False,
) -> dict[str, Step]:
    tokens, width, vocabulary, top_k = shape
    torch.manual_seed(0)
    hidden = torch.randn(tokens, width, device=device).to(dtype).requires_grad_()
    weight = (torch.randn(vocabulary, width, device=device) * 2 / width**0.5).to(dtype)
    leaves = [hidden, weight.requires_grad_()] if train_head else [hidden]
    # As in a real vocabulary, likely tokens crowd into the low ids.
    prior = -torch.arange(1, vocabulary + 1, device=device).log()
    teacher = (torch.randn(tokens, vocabulary, device=device) * 2 + prior).log_softmax(1)
    logprobs, indices = teacher.topk(top_k)

    def step(loss: Callable[..., Tensor]) -> tuple[Tensor, ...]:
        value = loss(hidden, weight, indices, logprobs)
        return value.detach(), *torch.autograd.grad(value.sum(), leaves)

    losses: dict[str, Callable[..., Tensor]] = {"whole logits": whole_logits_loss}
    if compiled:
        losses["torch.compile"] = torch.compile(whole_logits_loss, dynamic=False)
    for backend in ["chunked", "triton"] if triton_runs_on(device) else ["chunked"]:
        losses[backend] = partial(topk_distillation_loss, backend=backend)
    return {name: partial(step, loss) for name, loss in losses.items()}


def main() -> None:
    parser = argument_parser(__doc__, "NdVK")
    parser.add_argument("--train-head", action="store_true", help="also the weight's gradient")
    options = parser.parse_args()
    device, dtype = device_and_dtype(options)
    cases = (
        (str(list(shape)), make_steps(shape, device, dtype, options.compile, options.train_head))
        for shape in options.shape or (GPU_SHAPES if device.type == "cuda" else CPU_SHAPES)
    )
    print_table("N, d, V, K", cases, options)


if __name__ == "__main__":
    main()
