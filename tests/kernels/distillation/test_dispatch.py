"""Choosing a path, falling back, and refusing bad input."""

import subprocess
import sys

import pytest
import torch

from retentia.kernels.distillation.dispatch import topk_distillation_loss
from retentia.kernels.runtime.verification import triton_runs_on
from tests.kernels.distillation.problems import (
    make_problem,
    solve,
    solve_exactly,
    solve_twice_as_if_on_a_gpu,
)


def assert_exact(results, problem):
    exact = solve_exactly(problem)
    torch.testing.assert_close(results, exact, rtol=1e-5, atol=1e-5, check_dtype=False)


def test_a_kernel_that_matches_the_reference_is_checked_once_and_used(in_interpreter):
    problem = make_problem(width=8, dtype=torch.float16, softcap=5.0)
    results, launches, warnings = in_interpreter(solve_twice_as_if_on_a_gpu, problem, None)
    assert (launches, warnings) == (3, [])
    torch.testing.assert_close(results["loss"], solve_exactly(problem)["loss"].float())


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("does-not-compile", "out of shared memory"), ("wrong-gradient", "not close")],
)
def test_a_faulty_kernel_gives_one_warning_and_the_right_answer(in_interpreter, fault, reason):
    problem = make_problem()
    results, launches, warnings = in_interpreter(solve_twice_as_if_on_a_gpu, problem, fault)
    assert launches == len(warnings) == 1
    assert reason in warnings[0]
    assert_exact(results, problem)


if triton_runs_on(torch.device("cuda" if torch.cuda.is_available() else "cpu")):

    @pytest.mark.filterwarnings("error::RuntimeWarning")
    @pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
    def test_this_gpu_takes_the_kernel(dtype):
        problem = make_problem(200, 576, 49152, 32, dtype=dtype)
        chosen, kernel = (solve(problem, backend=b, device="cuda") for b in ("auto", "triton"))
        torch.testing.assert_close(chosen, kernel, rtol=0, atol=0)


WITHOUT_TRITON = """
import math, sys
sys.modules["triton"] = None  # makes `import triton` fail
import torch
from retentia.kernels.distillation.dispatch import topk_distillation_loss
from retentia.kernels.runtime.verification import triton_runs_on

assert not triton_runs_on(torch.device("cuda"))
torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
hidden = torch.zeros(1, 4, requires_grad=True)  # a uniform student, and a certain teacher
loss = topk_distillation_loss(hidden, torch.eye(4), torch.tensor([[0]]), torch.zeros(1, 1))
loss.backward()
torch.testing.assert_close(loss, torch.tensor([math.log(4)]))
torch.testing.assert_close(hidden.grad, torch.tensor([[-0.75, 0.25, 0.25, 0.25]]))
"""


def test_the_loss_works_where_triton_cannot_be_imported():
    result = subprocess.run([sys.executable, "-c", WITHOUT_TRITON], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_asking_for_triton_on_a_cpu_is_refused(in_compiler):
    with pytest.raises(ValueError, match="needs a GPU"):
        in_compiler(solve, make_problem(), backend="triton")


@pytest.mark.parametrize("head_trains", [False, True])
def test_gradients_match_finite_differences(head_trains):
    problem = make_problem(2, 3, 9, 3, dtype=torch.float64)

    def loss(hidden, weight, bias):
        targets = problem.indices, problem.teacher_logprobs
        return topk_distillation_loss(hidden, weight, *targets, bias=bias, softcap=4.0, scale=0.8)

    head = problem.weight.requires_grad_(head_trains), problem.bias.requires_grad_(head_trains)
    assert torch.autograd.gradcheck(loss, (problem.hidden.requires_grad_(), *head))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hidden": torch.zeros(1, 2, 4)}, "flatten the batch"),
        ({"weight": torch.zeros(4, 9)}, r"weight must be \[vocabulary, 4\], not \[4, 9\]"),
        ({"bias": torch.zeros(4)}, r"bias must be \[9\]"),
        ({"indices": torch.tensor([[0, 1]])}, r"indices must be \[2, K\]"),
        ({"indices": torch.zeros(2, 0, dtype=torch.long)}, "K from 1 to 9"),
        ({"indices": torch.zeros(2, 10, dtype=torch.long)}, "K from 1 to 9"),
        ({"indices": torch.eye(2)}, "int32 or int64"),
        ({"indices": torch.tensor([[0, 1], [9, 2]])}, "share a vocabulary"),
        ({"indices": torch.tensor([[0, -100], [1, 2]])}, r"lie in \[0, 9\)"),
        ({"indices": torch.tensor([[0, 1], [2, 2]])}, "distinct"),
        ({"teacher_logprobs": torch.zeros(2, 3)}, "like indices"),
        ({"teacher_logprobs": torch.ones(2, 2)}, "not of the logits"),
        ({"hidden": torch.zeros(2, 4, dtype=torch.long)}, "hidden must be floating point"),
        ({"weight": torch.zeros(9, 4).half()}, "cast one"),
        ({"weight": torch.zeros(9, 4, device="meta")}, "weight is on meta"),
        ({"temperature": 0.0}, "temperature must be positive"),
        ({"softcap": float("inf")}, "softcap must be positive and finite"),
        ({"scale": float("nan")}, "scale must be positive"),
        ({"backend": "cuda"}, "one of auto, chunked, triton"),
    ],
)
def test_bad_input_is_refused_with_its_cause(change, message):
    arguments = {
        "hidden": torch.zeros(2, 4),
        "weight": torch.zeros(9, 4),
        "indices": torch.tensor([[0, 1], [8, 2]]),
        "teacher_logprobs": torch.full((2, 2), -1.0),
    }
    with pytest.raises(ValueError, match=message):
        topk_distillation_loss(**arguments | change)
