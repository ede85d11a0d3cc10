"""The identities of the hyper-connection family, on whole models in float64."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from retentia.components.backbone.diagnostics import tracing
from tests.backbones import architecture, assert_same, backbone, tokens

TOKENS = tokens(2, 7)
ABLATIONS = [
    "hc",
    ("hc", {"mix": "identity"}),
    "mhc",
    ("mhc", {"last_axis": "rows", "rounds": 3}),
    ("mhc", {"mix": "free"}),
    ("mhc", {"read": "fixed", "write": "fixed"}),
    ("identityhc", {"read": "stream"}),
    ("identityhc", {"write": "stream"}),
    ("simplehc", {"write": "fixed"}),
    ("simplehc", {"reuse_gates": True}),
    ("simplehc", {"corrections": False}),
]


def outcome(model):
    logits = model(TOKENS, use_cache=False).logits
    return logits, torch.autograd.grad(logits.sin().sum(), list(model.parameters()))


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.integers(1, 5), st.integers(2, 7), st.booleans(), st.booleans())
def test_the_grouped_schedule_equals_the_sequential_form(n, group, corrections, reuse):
    options = {"streams": n, "group": group, "corrections": corrections, "reuse_gates": reuse}
    model = backbone(residual=("simplehc", options))
    assert_same(outcome(model.train()), outcome(model.eval()))


@pytest.mark.parametrize("residual", ABLATIONS, ids=str)
def test_training_and_layers_agree_and_every_gate_weight_learns(residual):
    model = backbone(residual=residual)
    logits, grads = outcome(model.train())
    assert_same((logits, grads), outcome(model.eval()))
    # The first sublayer's streams are equal, and the sum at the end undoes the last one's M.
    dead = [
        name for (name, _), x in zip(model.named_parameters(), grads, strict=True) if not x.any()
    ]
    assert not [name for name in dead if ".0." not in name and ".5." not in name]


def test_each_ablation_is_another_function():
    logits = [backbone(residual=each)(TOKENS).logits for each in [*ABLATIONS, "simplehc"]]
    distances = torch.pdist(torch.stack(logits).flatten(1))
    assert distances.min() > 1e-6


def test_a_group_of_one_is_identityhc_which_is_mhc_with_the_identity():
    identity, mixed = backbone(residual="identityhc"), backbone(residual="mhc")
    mixed.load_state_dict(identity.state_dict(), strict=False)
    with torch.no_grad():
        for mix in mixed.model.residual.mixes:
            mix.projection.zero_()
            mix.bias.copy_(1e3 * torch.eye(4).flatten())
    expected = identity(TOKENS).logits
    assert_same(mixed.train()(TOKENS).logits, expected)
    assert_same(backbone(residual=("simplehc", {"group": 1})).train()(TOKENS).logits, expected)


@pytest.mark.parametrize("residual", ["hc", "mhc", "identityhc", "simplehc"])
def test_silent_gates_give_a_plain_transformer(residual):
    model, plain = backbone(residual=residual, stirred=False), backbone()
    with torch.no_grad():
        for name, weight in model.model.residual.named_parameters():
            if name.endswith("projection"):
                weight.zero_()
            elif name.startswith("reads") and name.endswith("bias"):
                weight.fill_(-math.log(3))
    model.model.norm.eps *= 16  # the streams are summed, not averaged
    assert_same(model.train()(TOKENS).logits, plain(TOKENS).logits)


def test_the_streams_part_from_the_start_and_the_mixing_acts_on_them():
    model = backbone(residual="mhc", stirred=False)
    with tracing(model) as visits:
        model(TOKENS)
        model.model.residual.mixes[2].bias.data[1] += 1
        model(TOKENS)
    first, second = visits[:6], visits[6:]
    assert first[2].before.std(dim=1).mean() > 1e-6
    assert torch.equal(first[2].before, second[2].before)
    assert (first[3].before - second[3].before).abs().max() > 1e-7


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"residual": ("simplehc", {"mix": "sinkhorn"})}, "group: 1"),
        ({"residual": ("identityhc", {"corrections": False})}, "change nothing"),
        ({"residual": ("simplehc", {"k": 2})}, "no option 'k'"),
        ({"residual": ("mhc", {"streams": 0})}, "above 0"),
        ({"mixer": ("attention", {"heads": 5})}, "does not divide into 5 heads"),
        ({"mixer": ("attention", {"key_heads": 3})}, "do not divide"),
        ({"mixer": ("attention", {"heads": 16})}, "even head size"),
        ({"channel": ("moe", {"experts": 2, "active": 3})}, "cannot be `active`"),
        ({"channel": "moe", "ffn_width": 64}, "option `width` of `moe`"),
    ],
)
def test_settings_that_do_not_fit_are_refused(parts, cause):
    with pytest.raises(ValueError, match=cause):
        architecture(**parts)
