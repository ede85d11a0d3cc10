import statistics

import pytest
import torch

from retentia.components.backbone.diagnostics import (
    GateProbe,
    bytes_per_token,
    measure_paths,
    rolling_spread,
    tracing,
)
from retentia.components.corpus.tokens import Corpus
from retentia.components.naming import Chosen
from retentia.components.training.language_model import Sequences
from retentia.components.training.settings import TrainingSettings
from tests.backbones import backbone, tokens
from tests.components.training.recorder import Recorder
from tests.corpora import write_corpus


def test_a_path_coefficient_is_the_weight_of_an_output_in_a_later_input():
    model, batch = backbone(residual=("mhc", {"mix": "free"})), tokens(2, 6)
    found = measure_paths(model, batch)
    with tracing(model) as visits:
        model(batch[:, :-1])
    read, write = visits[4].gates.read[:, None], visits[1].gates.write[:, :, None]
    expected = (read @ visits[3].gates.mix @ visits[2].gates.mix @ write).abs().max()
    assert found.coefficients[4, 1] == pytest.approx(expected.item())
    assert found.sublayers[3]["gate_gradient_ratio"] > 0


@pytest.mark.parametrize("residual", ["vanilla", ("mhc", {"read": "fixed", "write": "fixed"})])
def test_without_gates_every_path_weighs_one(residual):
    found = measure_paths(backbone(residual=residual), tokens(2, 6))
    torch.testing.assert_close(found.coefficients, torch.ones(6, 6).tril(-1))
    assert found.sublayers[-1]["backward_gain"] == pytest.approx(1)


def test_simplehc_saves_at_least_31_percent_less_than_mhc():
    def widths(name):  # in the paper's unit: one bfloat16 tensor [T, C]
        return bytes_per_token(Chosen(name), 256, 8, "cpu") / (2 * 256)

    assert widths("vanilla") == 17  # each sublayer's input, and the final state
    mhc, simple = widths("mhc"), widths("simplehc")
    assert 93 < mhc < 94 + 4672 / (2 * 256) + 3  # no more than the paper's baseline and one copy
    assert 32 + 13 + 1 < simple < 0.69 * mhc


def test_the_probe_is_exact_at_offset_0_and_learns_the_others(tmp_path):
    text = Sequences(Corpus(write_corpus(tmp_path, "To be, or not to be. " * 60)), 8, 4, 0)
    teacher = backbone(residual="identityhc", vocabulary=257, layers=2).float()
    probe = GateProbe(teacher, text, TrainingSettings(30, 4, lr=1e-2, validate_every=30), 4, 32)
    trained, frozen, _ = next(probe.errors(32))
    assert torch.equal(trained, frozen)
    assert not frozen[:, 0].any()
    probe.fit(recorder := Recorder())
    assert recorder.values("read_trained")[-1] < 0.8 * recorder.values("read_frozen")[-1]
    assert 0 < recorder.values("write_constant")[-1] < 0.5
    with pytest.raises(ValueError, match="residual: identityhc"):
        GateProbe(backbone(residual="simplehc"), text, TrainingSettings(), 4, 32)


def test_the_rolling_spread_leaves_out_the_warm_up():
    curve = dict(enumerate([50.0, 1.0, 2.0, 1e9, 2.0, 3.0, 5.0], 1))
    spread = rolling_spread(curve, 3, after=1)
    assert list(spread) == [4, 5, 6, 7]
    assert spread[7] == pytest.approx(statistics.pstdev([2, 3, 5]))
    with pytest.raises(ValueError, match="fewer than a `window`"):
        rolling_spread(curve, 7, after=1)


def test_without_corrections_no_path_lies_within_a_group():
    found = measure_paths(backbone(residual=("simplehc", {"corrections": False})), tokens(2, 6))
    assert not found.coefficients[:4].any()
    assert found.coefficients[4:, :4].all()
