"""What the loss may cost, counted and never timed."""

from itertools import accumulate

import pytest
import torch
from torch.profiler import ProfilerActivity, profile
from torch.utils.flop_counter import FlopCounterMode

from retentia.kernels.distillation.dispatch import topk_distillation_loss
from retentia.kernels.distillation.reference import reference_loss
from tests.kernels.distillation.problems import make_problem, solve


def peak_bytes(loss, problem):
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        value = loss(problem.hidden, problem.weight, problem.indices, problem.teacher_logprobs)
        value.sum().backward()
    events = sorted(profiler.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events if event.name() == "[memory]"))


@pytest.mark.parametrize("head_trains", [False, True])
def test_the_chunked_path_never_holds_the_whole_logits(head_trains):
    problem = make_problem(tokens=128, width=4, vocabulary=32768)
    problem.hidden.requires_grad_()
    problem.weight.requires_grad_(head_trains)
    whole_logits = 128 * 32768 * 4
    assert peak_bytes(topk_distillation_loss, problem) < whole_logits / 8
    assert peak_bytes(reference_loss, problem) > whole_logits


@pytest.mark.parametrize(
    ("trained", "matmuls"), [((), 1), (("hidden",), 2), (("hidden", "weight"), 4)]
)
def test_a_frozen_head_costs_two_matmuls_a_step(trained, matmuls):
    def addmm_flops(total, left, right, **_):
        return 2 * left.numel() * right[1]

    problem = make_problem(tokens=5, width=24, vocabulary=2500, trained=trained)
    in_place = {torch.ops.aten.addmm_: addmm_flops}
    with FlopCounterMode(display=False, custom_mapping=in_place) as counter:
        solve(problem)
    assert counter.get_total_flops() == matmuls * 2 * 5 * 24 * 2500


@pytest.mark.parametrize("tokens", [1, 50, 300, 16384])
def test_the_forward_kernel_fills_the_device_however_few_the_tokens(tokens):
    fused = pytest.importorskip("retentia.kernels.distillation.fused")
    tiling, processors = fused.Tiling.choose(torch.bfloat16, amd=False), 132
    width = fused.split_width(tokens, 49152, tiling, processors)
    assert -(-49152 // width) * -(-tokens // tiling.tokens) >= 2 * processors
