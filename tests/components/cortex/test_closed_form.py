from dataclasses import replace

import pytest
import torch

from retentia.components.cortex.closed_form import solve_down
from retentia.components.cortex.distillation import distil
from retentia.components.cortex.settings import CortexSettings
from retentia.components.cortex.targets import Lesson
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.delta import merged
from tests.components.training.recorder import Recorder
from tests.tiny import tiny_layout

LESSONS = [
    Lesson((3, 4, 5, 6), (40, 41, 3, 4, 5, 6), (2, 3), (4, 5), 0),
    Lesson((3, 4, 8, 9), (50, 3, 4, 8, 9), (2, 3), (3, 4), 1),
    Lesson((20, 21, 22), (20, 21, 22), (1, 2), (1, 2), None, "generic"),
]  # n = 6 states
SETTINGS = CortexSettings(fit="closed_form", width=8, layers="1:", steps=2, pack_tokens=6)


def random_problem(channels, states):
    torch.manual_seed(channels)
    return torch.randn(channels, states).double(), torch.randn(5, states).double()


@pytest.mark.parametrize(("channels", "states"), [(1, 9), (4, 9), (9, 9), (12, 9)])
def test_the_residual_is_the_part_of_the_gaps_outside_the_features_row_space(channels, states):
    features, gaps = random_problem(channels, states)
    features = torch.cat([features, features[:1]])  # not of full rank
    residual = (solve_down(features, gaps) @ features - gaps).square().sum()
    outside = gaps @ (torch.eye(states) - torch.linalg.pinv(features) @ features)
    assert residual.item() == pytest.approx(outside.square().sum().item(), abs=1e-9)
    assert (residual < 1e-9) == (channels >= states)


def test_a_ridge_gives_the_solution_of_the_normal_equations():
    features, gaps = random_problem(4, 9)
    moments = features @ features.T
    expected = gaps @ features.T @ (moments + 0.3 * moments.trace() / 4 * torch.eye(4)).inverse()
    torch.testing.assert_close(solve_down(features, gaps, 0.3), expected, atol=1e-6, rtol=1e-6)


@torch.no_grad()
def logits(model, side):
    rows = [(getattr(x, side), list(getattr(x, f"{side}_positions"))) for x in LESSONS]
    return torch.cat([model(torch.tensor([tokens])).logits[0, at] for tokens, at in rows])


def distance(model, settings, reporter=None):
    """From the teacher's logits, as a share of the original's."""
    teacher, before = logits(model, "teacher"), logits(model, "student")
    delta, _ = distil(PackedDecoder(model), LESSONS, settings, reporter or Recorder())
    with merged(model, delta):
        return (logits(model, "student") - teacher).norm() / (before - teacher).norm()


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("llama", {}),
        ("llama", {"whiten": False, "layers": "all", "width": 6}),
        ("gpt2", {}),
        ("granitemoe", {"layers": "3:"}),
        ("gpt_oss", {"experts": "separate"}),
    ],
)
def test_with_as_many_channels_as_states_the_student_equals_the_teacher(family, changes):
    assert distance(tiny_layout(family), replace(SETTINGS, **changes)) < 1e-3


def test_fewer_channels_than_states_or_a_ridge_close_only_part_of_the_gap():
    for changes in ({"width": 2}, {"ridge": 1.0}):
        assert 0.05 < distance(tiny_layout("llama"), replace(SETTINGS, **changes)) < 1


def test_both_starts_the_steps_from_the_closed_form():
    first = {}
    for fit in ("gradient", "both"):
        distance(tiny_layout("llama"), replace(SETTINGS, fit=fit), reporter := Recorder())
        first[fit] = reporter.values("kl")[0]
    assert first["both"] < 1e-3 < 0.1 < first["gradient"]


def test_what_has_no_closed_form_is_refused():
    with pytest.raises(ValueError, match="gemma2 model normalises its FFN's output"):
        distance(tiny_layout("gemma2"), SETTINGS)
    with pytest.raises(ValueError, match="synaptic write has none"):
        replace(SETTINGS, write="synaptic")
    with pytest.raises(ValueError, match="leave attention untrained"):
        replace(SETTINGS, attention=True)
    own = "retentia.components.cortex.writes.synaptic:SynapticWrite"
    with pytest.raises(ValueError, match="`features` and `set_down`"):
        distance(tiny_layout("llama"), replace(SETTINGS, write=own))
