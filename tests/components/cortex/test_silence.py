import copy
from dataclasses import replace

import pytest
import torch

from retentia.components.cortex import background
from retentia.components.cortex.distillation import Distillation, distil
from retentia.components.cortex.settings import CortexSettings
from retentia.components.cortex.targets import Lesson, compute_targets
from retentia.components.cortex.writes.structural import StructuralWrite
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.delta import merge_delta
from tests.backbones import backbone
from tests.components.training.recorder import Recorder
from tests.tiny import tiny_model

SETTINGS = CortexSettings(width=3, layers="2:")
FACT = Lesson((3, 4, 5), (9, 9, 3, 4, 5), (2,), (4,), 0, given=(7,))
KEPT = [
    Lesson(tokens, tokens, (2, 3), (2, 3), None, "generic")
    for tokens in [(10, 11, 12, 13), (20, 21, 22, 23)]
]


def added(ffn, delta, x):
    gate, up, down = (delta[f"{name}_proj.channels"] for name in ("gate", "up", "down"))
    return (ffn.act_fn(x @ gate.T) * (x @ up.T)) @ down.T


def calibrated(model, settings, lessons=(FACT, *KEPT)):
    decoder = PackedDecoder(model)
    module = Distillation(decoder, settings, steps=1)
    module.calibrate(compute_targets(decoder, lessons, settings).values())
    return module


@pytest.mark.parametrize("tokens", [5, 500])
def test_a_whitened_write_reads_even_inputs_and_merges_as_the_function_it_trained(tokens):
    torch.manual_seed(tokens)
    ffn = tiny_model().model.layers[0].mlp
    write = StructuralWrite(ffn, SETTINGS)
    inputs, later = torch.randn(tokens, 32) + 3, torch.randn(7, 32)
    write.whiten(inputs)
    assert torch.equal(write(ffn, later), ffn(later))
    assert (inputs @ write.basis).square().mean() == pytest.approx(1, rel=1e-3)
    before, after = (torch.linalg.svdvals(x) for x in (inputs, inputs @ write.basis))
    assert after[0] / after[1] < 2 < 5 < before[0] / before[1]

    torch.nn.init.normal_(write.down)
    torch.testing.assert_close(write(ffn, later), ffn(later) + added(ffn, write.delta(), later))


def loudness(model, module, lessons):
    """[lessons, tokens], by a plain forward pass, once the writes add something."""
    for write in module.writes.values():
        torch.nn.init.normal_(write.down)
    seen = {}
    for layer in model.model.layers:
        for part in (layer, layer.mlp):
            part.register_forward_hook(lambda part, x, y: seen.update({part: (x[0], y)}))
    model(torch.tensor([lesson.student for lesson in lessons]))
    shares = 0
    for index, write in module.writes.items():
        layer = model.model.layers[int(index)]
        change = added(layer.mlp, write.delta(), seen[layer.mlp][0])
        outweighed = layer.mlp if model.config.model_type == "olmo2" else layer
        shares += change.square().sum(-1) / seen[outweighed][1].square().sum(-1)
    return shares.sqrt()


@pytest.mark.parametrize(("family", "layers"), [("llama", "2:"), ("llama", "0:3"), ("olmo2", "2:")])
def test_the_penalty_equals_its_formula_on_a_plain_forward_pass(family, layers):
    model = tiny_model(family)
    module = calibrated(model, replace(SETTINGS, layers=layers))
    expected = loudness(model, module, KEPT).mean()
    assert module.silence(0).item() == pytest.approx(expected.item(), rel=1e-3)


def test_a_guard_adds_up_generic_text_and_nearby_replies_but_not_a_repeated_answer(monkeypatch):
    monkeypatch.setattr(CortexSettings, "silence_tokens", 3)
    fact = Lesson((3, 4, 7), (3, 4, 7), (1, 2), (1, 2), 0, given=(7, 8))
    texts = (30, 31, 32, 33), (40, 41, 7, 8)
    kept = [KEPT[0], *(Lesson(x, x, (1, 2, 3), (1, 2, 3), 0, "nearby") for x in texts)]
    module = calibrated(model := tiny_model(), replace(SETTINGS, guard=True), [fact, *kept])
    generic, nearby, repeating = loudness(model, module, kept)
    expected = (generic.sum() + nearby[1:].sum() + repeating[1]) / 10 / 2
    assert module.silence(1).item() == pytest.approx(expected.item(), rel=1e-3)


def test_steps_take_the_background_tokens_in_turn():
    tokens = background.Background(torch.arange(8)[:, None], torch.arange(8))
    covered = [tokens.at(step, 3).squares.tolist() for step in range(3)]
    assert max(map(len, covered)) == 3
    assert sorted(token for part in covered for token in part) == list(range(8))


def test_the_penalty_keeps_ordinary_tokens_closer_to_the_original():
    model, tokens = tiny_model(), torch.tensor([lesson.student for lesson in KEPT])

    def drift(silence):
        settings = replace(SETTINGS, steps=20, silence=silence)
        delta, _ = distil(PackedDecoder(model), [FACT, *KEPT], settings, Recorder())
        edited = copy.deepcopy(model)
        merge_delta(edited, delta)
        return (edited(tokens).logits - model(tokens).logits).norm()

    assert drift(10) < drift(0) / 2


def test_the_papers_form_is_a_setting_and_other_writes_are_left_alone():
    model = tiny_model()
    assert all(x.basis is not None for x in calibrated(model, SETTINGS).writes.values())
    paper = calibrated(model, replace(SETTINGS, whiten=False, silence=0))
    assert paper.silence is None and all(x.basis is None for x in paper.writes.values())
    assert calibrated(model, replace(SETTINGS, write="synaptic")).silence is None
    assert calibrated(model, SETTINGS, [FACT]).silence is None


def test_equal_streams_weigh_a_write_as_one_stream_does():
    plain = backbone(vocabulary=30, layers=4)
    fixed = {"read": "fixed", "write": "fixed"}  # so every stream is the plain model's
    streamed = backbone(vocabulary=30, layers=4, residual=("simplehc", fixed))
    streamed.load_state_dict(plain.state_dict())
    found = []
    for decoder in map(PackedDecoder, (plain, streamed)):
        targets = [*compute_targets(decoder, KEPT, SETTINGS).values()]
        found.append(background.collect_background(decoder, targets, SETTINGS)[2].squares)
    assert decoder.streams == 8  # with those of the entry
    torch.testing.assert_close(*found)
