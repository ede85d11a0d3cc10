"""The reference, on which all other tests lean, against the definition."""

import math

import pytest
import torch
from torch.nn.functional import kl_div

from retentia.kernels.distillation.reference import reference_loss
from tests.kernels.distillation.problems import make_problem


def test_three_tokens_give_the_kl_worked_out_on_paper():
    # The student is (1/2, 1/4, 1/4), and the teacher gives token 1 a probability of 0.9.
    arguments = (
        torch.ones(1, 1),
        torch.tensor([[2.0], [1.0], [1.0]]).log(),
        torch.tensor([[1]]),
        torch.tensor([[0.9]]).log(),
    )
    top, tail = 0.9 * math.log(0.9 / 0.25), 0.1 * math.log(0.1 / 0.75)
    assert reference_loss(*arguments, tail=False).item() == pytest.approx(top)
    assert reference_loss(*arguments).item() == pytest.approx(top + tail)


@pytest.mark.parametrize("top_k", [19, 20])
def test_a_tail_of_at_most_one_token_gives_the_full_kl(top_k):
    problem = make_problem(vocabulary=20, top_k=20, dtype=torch.float64)
    teacher = problem.teacher_logprobs.double().log_softmax(1)
    projections = torch.nn.functional.linear(problem.hidden, problem.weight, problem.bias)
    student = (4 * torch.tanh(0.5 * projections / 4) / 2).log_softmax(1).gather(1, problem.indices)

    loss = reference_loss(
        problem.hidden,
        problem.weight,
        problem.indices[:, :top_k],
        teacher[:, :top_k],
        bias=problem.bias,
        temperature=2.0,
        softcap=4.0,
        scale=0.5,
    )
    torch.testing.assert_close(
        loss, kl_div(student, teacher, reduction="none", log_target=True).sum(1)
    )
