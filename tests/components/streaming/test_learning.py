"""The inner loop of a CMS, against plain gradient descent on a copy of the model."""

import copy
import math

import pytest
import torch
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM

from retentia.components.backbone.conversion import convert
from retentia.components.streaming.learner import Learner
from retentia.components.streaming.level_settings import ConversionSettings
from retentia.components.streaming.stream import MixerCache, plain_forward
from retentia.components.training.language_model import prepare_sublayers
from tests.backbones import assert_same, backbone, tokens
from tests.tiny import tiny_model

TOKENS = tokens(2, 14)


def by_descent(model, row, periods, etas, nested=False, rank=None):
    """Each level is a set of the copy's own weights, stepped in place."""
    model, context, logits = copy.deepcopy(model), MixerCache(), []
    levels = [
        [x for layer in model.model.layers for x in layer.mlp.levels[level].parameters()]
        for level in range(len(periods))
    ]
    initial = [[weight.detach().clone() for weight in level] for level in levels]
    history = []  # for each segment, each level's gradients
    for start in range(0, len(row), size := periods[0]):
        logits.append(context.read(plain_forward(model), row[None, start : start + size])[0])
        if (end := start + size) >= len(row):
            break
        loss = cross_entropy(logits[-1], row[start + 1 : end + 1], reduction="sum")
        history.append([torch.autograd.grad(loss, level, retain_graph=True) for level in levels])
        for level in history[-1] if rank else ():
            for index, grad in enumerate(level):  # G, U and D of each layer
                stream = grad if index % 3 == 2 else grad.T
                stream[torch.arange(len(stream)) // rank != index // 3] = 0
        context = context.mapped(torch.Tensor.detach)
        for level, weights in enumerate(levels):
            for index, weight in enumerate(weights):
                grads = torch.stack([each[level][index] for each in history])
                if end % periods[level] == 0:
                    weight.data -= etas[level] * grads[-periods[level] // size :].sum(0)
                if nested and level + 1 < len(levels) and end % periods[level + 1] == 0:
                    slow = grads[-periods[level + 1] // size :].sum(0)
                    initial[level][index] -= etas[level + 1] * slow
                    weight.data.copy_(initial[level][index])
    return torch.cat(logits)


@pytest.mark.parametrize(
    ("variant", "rank"),
    [("sequential", None), ("nested", None), ("independent", None), ("nested", 5)],
)
def test_levels_take_the_steps_of_gradient_descent_at_their_periods(variant, rank):
    periods, etas = (2, 4, 12), (0.3, 0.2, 0.1)
    options = {"periods": periods, "rates": etas, "clip": None, "variant": variant, "rank": rank}
    model = backbone(channel=("cms", options | {"learn_rate": False}), layers=2)
    expected = [by_descent(model, row, periods, etas, variant == "nested", rank) for row in TOKENS]
    assert_same(model(TOKENS).logits, torch.stack(expected))


def test_a_learned_rate_starts_at_a_tenth_and_is_trained_and_stored(tmp_path):
    periods, etas = (2, 4), (0.3, 0.2)
    options = {"periods": periods, "rates": etas, "clip": None}
    model = backbone(channel=("cms", options), layers=2)
    logs = [x for name, x in model.named_parameters() if ".gains." in name]
    assert len(logs) == 2 * 2 * 3
    assert all(torch.autograd.grad(model(TOKENS, labels=TOKENS).loss, logs))
    short = model.train()(TOKENS[:, :3], labels=TOKENS[:, :3]).loss  # no step of the slow level
    assert len(torch.autograd.grad(short, logs)) == len(logs)  # or FSDP's workers would differ
    for log in logs:
        log.data += 0.5
    model.save_pretrained(tmp_path)
    trained = [0.1 * math.e * eta for eta in etas]
    expected = torch.stack([by_descent(model, row, periods, trained) for row in TOKENS])
    assert_same(AutoModelForCausalLM.from_pretrained(tmp_path)(TOKENS).logits, expected)


def test_a_model_of_format_2_keeps_its_fixed_rates(tmp_path):
    model = backbone(channel=("cms", {"periods": (2, 4), "learn_rate": False}))
    model.config.format = 2
    del model.config.channel["options"]["learn_rate"]
    model.save_pretrained(tmp_path)
    assert_same(AutoModelForCausalLM.from_pretrained(tmp_path)(TOKENS).logits, model(TOKENS).logits)


def test_a_level_changes_only_at_multiples_of_its_period_and_by_at_most_the_clip():
    model = backbone(channel=("cms", {"periods": (2, 6), "rate": 99.0, "clip": 0.5}), layers=1)
    stream, changes, last = None, {"offset.0.up_proj.0": [], "offset.0.up_proj": []}, {}
    for position, token in enumerate(TOKENS.split(1, dim=1)):
        _, stream = model(token, cache=stream).to_tuple()
        learned = stream.tracks[0][1].learned
        for name in changes.keys() & learned.keys():
            if (step := learned[name] - last.get(name, 0)).any():
                assert step.flatten(1).norm(dim=1).tolist() == pytest.approx([0.5, 0.5])
                changes[name].append(position)
        last = dict(learned)
    assert list(changes.values()) == [[2, 4, 6, 8, 10, 12], [6, 12]]


@pytest.mark.parametrize(("meta", "exact"), [("second", True), ("first", False)])
def test_second_order_outer_gradients_match_finite_differences(meta, exact):
    parts = {"channel": ("cms", {"periods": (2, 4), "rate": 1.0, "meta": meta}), "layers": 1}
    model = backbone(residual="simplehc", **parts).train()
    weights = list(model.parameters())
    generator = torch.Generator().manual_seed(0)
    direction = [torch.randn(weight.shape, generator=generator).double() for weight in weights]

    def loss(moved):
        for weight, change in zip(weights, direction, strict=True):
            weight.data += moved * change
        return model(TOKENS).logits.sin().sum()

    grads = torch.autograd.grad(loss(0), weights)
    slope = sum((grad * change).sum() for grad, change in zip(grads, direction, strict=True))
    difference = (loss(1e-7).item() - loss(-2e-7).item()) / 2e-7
    assert (slope.item() == pytest.approx(difference, rel=1e-5)) == exact


@pytest.mark.parametrize("length", [8, 14])
@pytest.mark.parametrize("kind", ["hope", "second", "converted"])
def test_checkpointing_changes_no_gradient_of_a_model_with_a_cms(kind, length):
    levels = {"periods": (2, 6), "rate": 1.0, "meta": "second" if kind == "second" else "first"}
    if kind == "converted":  # with dropout
        model = tiny_model("gpt2", num_hidden_layers=2, resid_pdrop=0.3).double()
        convert(model, ConversionSettings(**levels))
    else:
        mixer = ("hope", {"chunk": 3, "eta_bias": 0.0}) if kind == "hope" else "attention"
        model = backbone(mixer=mixer, channel=("cms", levels), layers=2)
    found, passes = [], []
    model.get_input_embeddings().register_forward_hook(lambda *_: passes.append(len(found)))
    for checkpointing in (False, True):
        prepare_sublayers(model.train(), checkpointing=checkpointing, compiled=False)
        torch.manual_seed(0)
        logits = model(TOKENS[:, :length]).logits
        found.append([logits, *torch.autograd.grad(logits.sin().sum(), list(model.parameters()))])
    assert_same(*found)
    assert passes.count(1) == 2 * passes.count(0)


def test_with_its_rates_at_zero_a_converted_model_is_the_original():
    original = tiny_model().double().eval()
    still, learning = copy.deepcopy(original), copy.deepcopy(original)
    convert(still, ConversionSettings(periods=(2, 4), rate=0))
    convert(learning, ConversionSettings(periods=(2, 4), layer_periods={1: 4}))
    expected, logits = original(TOKENS).logits, learning(TOKENS).logits
    torch.testing.assert_close(still(TOKENS).logits, expected)
    torch.testing.assert_close(logits[:, :4], expected[:, :4])
    assert (logits[:, 4] - expected[:, 4]).abs().max() > 1e-4


def test_a_learner_ends_with_the_offsets_of_a_converted_model():
    model, settings = tiny_model().double().eval(), ConversionSettings(periods=(2, 4))
    (learner := Learner(model, settings)).read(TOKENS[0, :13].tolist())
    convert(model, settings)
    learned = model(TOKENS[:1, :13]).to_tuple()[1].tracks[0][1].learned
    offsets = {f"{name.removeprefix('offset.')}.dense": x[0] for name, x in learned.items()}
    torch.testing.assert_close(learner.delta(), offsets)


def test_periods_must_nest():
    with pytest.raises(ValueError, match="do not nest: 32 does not divide 100"):
        ConversionSettings(periods=(32, 100))


def test_a_rank_above_the_width_and_a_compiled_second_order_are_refused():
    with pytest.raises(ValueError, match="`rank` of 17 is above the width, 16"):
        backbone(channel=("cms", {"rank": 17}))
    model = backbone(channel=("cms", {"meta": "second"}), layers=1)
    with pytest.raises(ValueError, match="no second derivative"):
        prepare_sublayers(model, checkpointing=False, compiled=True)
