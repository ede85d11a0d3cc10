"""Every path gives the reference's values and gradients: chunked, interpreted and compiled."""

import random
from dataclasses import replace
from functools import partial

import pytest
import torch

from retentia.kernels.runtime.verification import triton_runs_on
from tests.kernels.distillation.problems import (
    make_problem,
    solve,
    solve_exactly,
    solve_spread_out,
)

PATHS = ["chunked", "interpreted"]
if torch.cuda.is_available():
    PATHS += ["chunked-cuda"] + ["compiled"] * triton_runs_on(torch.device("cuda"))
if torch.backends.mps.is_available():
    PATHS += ["chunked-mps"]

# As a share of the largest entry. In 16 bits that is two roundings for the kernel, whose logits
# stay in float32, and more for the chunked path, whose matmul rounds them as a model's head does.
KERNEL_TOLERANCES = {torch.float32: 5e-6, torch.float16: 1e-3, torch.bfloat16: 8e-3}
CHUNKED_TOLERANCES = {torch.float32: 5e-6, torch.float16: 4e-3, torch.bfloat16: 3e-2}


class Path:
    def __init__(self, name, request):
        self.name = name
        self.backend = "chunked" if name.startswith("chunked") else "triton"
        self.device = {"compiled": "cuda", "chunked-cuda": "cuda", "chunked-mps": "mps"}.get(
            name, "cpu"
        )
        self._interpret = name == "interpreted" and request.getfixturevalue("in_interpreter")

    def call(self, function, *arguments, **keywords):
        call = partial(function, *arguments, backend=self.backend, device=self.device, **keywords)
        return self._interpret(call) if self._interpret else call()

    def assert_close(self, results, expected, dtype=torch.float32):
        tolerances = KERNEL_TOLERANCES if self.backend == "triton" else CHUNKED_TOLERANCES
        assert results.keys() == expected.keys()
        for name, exact in expected.items():
            exact_loss = name == "loss" and self.backend == "triton"
            tolerance = tolerances[torch.float32 if exact_loss else dtype]
            torch.testing.assert_close(
                results[name].double(),
                exact,
                rtol=0,
                atol=tolerance * exact.abs().max().item(),
                msg=lambda message, name=name: f"{name}: {message}",
            )

    def assert_matches_reference(self, problem):
        results = self.call(solve, problem)
        assert results["loss"].dtype == torch.float32
        self.assert_close(results, solve_exactly(problem), problem.hidden.dtype)


@pytest.fixture(params=PATHS)
def path(request):
    return Path(request.param, request)


CASES = {
    "one-token": {"tokens": 1, "width": 1, "vocabulary": 2, "top_k": 1},
    "odd": {"tokens": 131, "width": 67, "vocabulary": 259, "top_k": 3},
    "many-chunks": {"width": 64, "vocabulary": 2309, "top_k": 33, "temperature": 2.0},
    "frozen-head": {"vocabulary": 1031, "trained": ("hidden",), "bias": False, "scale": 0.6},
    "frozen-capped": {"vocabulary": 1031, "trained": ("hidden",), "softcap": 3.0, "scale": 1.5},
    "capped": {"softcap": 3.0, "scale": 0.7, "temperature": 0.5},
    "barely-capped": {"softcap": 1e4},
    "no-tail": {"tail": False, "temperature": 2.0},
    "whole-vocabulary": {"vocabulary": 37, "top_k": 37},
    "whole-vocabulary-frozen": {"vocabulary": 37, "top_k": 37, "trained": ("hidden",)},
    "weight-only": {"trained": ("weight",)},
    "bias-only": {"trained": ("bias",)},
    "nothing-trained": {"trained": ()},
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    ("path", "dtype"),
    [
        pytest.param(name, dtype, id=f"{name}-{dtype}")
        for name in PATHS
        for dtype in KERNEL_TOLERANCES
        if (name, dtype) != ("interpreted", torch.bfloat16)  # its bfloat16 tl.dot is wrong
    ],
    indirect=["path"],
)
def test_values_and_gradients_match_the_reference(path, dtype, case):
    path.assert_matches_reference(make_problem(dtype=dtype, **CASES[case]))


@pytest.mark.parametrize("seed", range(6))
def test_random_shapes_and_settings_match_the_reference(path, seed):
    draw = random.Random(seed)
    problem = make_problem(
        tokens=draw.randint(2, 20),
        width=draw.randint(2, 40),
        vocabulary=draw.choice([64, 129, 1023, 1024, 1025]),
        top_k=draw.randint(1, 20),
        seed=seed,
        bias=draw.random() < 0.5,
        trained=draw.choice([("hidden",), ("hidden", "weight", "bias")]),
        temperature=draw.uniform(0.5, 3),
        softcap=draw.choice([None, 5.0]),
        tail=draw.random() < 0.5,
    )
    path.assert_matches_reference(problem)


def test_the_loss_and_its_gradient_vanish_when_the_student_is_the_teacher(path):
    problem = make_problem(bias=False, temperature=2.0)
    teacher = (problem.hidden @ problem.weight.T / 2).log_softmax(1).topk(7)
    results = path.call(
        solve, replace(problem, indices=teacher.indices, teacher_logprobs=teacher.values)
    )
    assert max(result.abs().max() for result in results.values()) < 2e-6


@pytest.mark.parametrize("trained", [("hidden",), ("hidden", "weight", "bias")])
def test_a_student_tail_far_below_float32_resolution_is_still_exact(path, trained):
    problem = make_problem(tokens=1, trained=trained)
    problem.bias[problem.indices[0]] += 100  # the tail holds about exp(-100)
    problem.teacher_logprobs -= 1
    results, exact = path.call(solve, problem), solve_exactly(problem)
    assert exact["loss"] > 50
    # Logits near 100 are themselves rounded to 1e-5.
    torch.testing.assert_close(results, exact, rtol=3e-5, atol=3e-5, check_dtype=False)


def test_a_teacher_whose_top_k_round_to_more_than_all_the_mass_has_no_tail(path):
    problem = make_problem()
    problem.teacher_logprobs = problem.teacher_logprobs.log_softmax(1) + 1e-3
    path.assert_close(
        path.call(solve, problem), solve_exactly(replace(problem, settings={"tail": False}))
    )


def test_a_top_k_that_fills_whole_chunks_and_tiles_is_handled(path):
    vocabulary, top_k = (1100, 1030) if path.backend == "chunked" else (200, 130)
    problem = make_problem(2, 8, vocabulary, top_k, trained=("hidden",))
    problem.indices = torch.arange(top_k).flip(0).repeat(2, 1)
    problem.teacher_logprobs -= 1
    path.assert_matches_reference(problem)


def test_tokens_of_probability_zero_add_nothing(path):
    problem = make_problem(vocabulary=1200)
    problem.teacher_logprobs[:, -2:] = -torch.inf
    banned = torch.ones(1200, dtype=torch.bool).index_fill(0, problem.indices.flatten(), False)
    banned[1100:] = False
    problem.bias[banned] = -torch.inf
    path.assert_matches_reference(problem)


def test_no_tokens_give_an_empty_loss_and_zero_gradients(path):
    results = path.call(solve, make_problem(tokens=0))
    assert results["loss"].shape == (0,)
    assert results["hidden"].shape == (0, 24)
    assert not results["weight"].any() and not results["bias"].any()


@pytest.mark.parametrize("trained", [("hidden",), ("hidden", "weight", "bias")])
def test_inputs_need_not_be_contiguous(path, trained):
    problem = make_problem(trained=trained)
    transposed = {
        name: getattr(problem, name).T.contiguous().T
        for name in ("hidden", "weight", "indices", "teacher_logprobs")
    }
    strided = replace(
        problem,
        **transposed,
        bias=problem.bias.repeat_interleave(2)[::2],
        grad_loss=torch.ones(1).expand(5),
    )
    path.assert_matches_reference(strided)
    path.assert_matches_reference(replace(strided, indices=strided.indices.int()))


def test_autocast_multiplies_in_its_dtype_and_keeps_the_rest_in_float32(path):
    problem = make_problem()
    results = path.call(solve, problem, autocast=torch.float16)
    assert {result.dtype for result in results.values()} == {torch.float32}
    rounded = replace(problem, hidden=problem.hidden.half(), weight=problem.weight.half())
    path.assert_close(results, solve_exactly(rounded), torch.float16)
    assert torch.equal(results["loss"], path.call(solve, rounded)["loss"])


@pytest.mark.parametrize("settings", [{}, {"tail": False, "softcap": 5.0}])
@pytest.mark.parametrize("source", ["hidden", "teacher_logprobs", "weight", "bias"])
def test_a_nan_reaches_the_loss_of_the_tokens_that_it_touches(path, source, settings):
    problem = make_problem(tokens=3, trained=("hidden",), **settings)
    if source in ("weight", "bias"):
        outside_top_k = max(set(range(301)) - set(problem.indices.flatten().tolist()))
        getattr(problem, source)[outside_top_k] = torch.nan
        touched = [True, True, True]
    else:
        getattr(problem, source)[1, 2] = torch.nan
        touched = [False, True, False]
    results = path.call(solve, problem)
    assert results["loss"].isnan().tolist() == touched
    assert results["hidden"].isnan().any(1).tolist() == touched


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("path", sorted({"interpreted", "compiled"} & set(PATHS)), indirect=True)
def test_offsets_into_the_weight_may_exceed_32_bits(path, axis):
    problem = make_problem(3, 66, 40, 3, dtype=torch.float16, trained=("hidden",))
    results = path.call(solve_spread_out, problem, axis)
    path.assert_close(results, solve_exactly(problem), torch.float16)
