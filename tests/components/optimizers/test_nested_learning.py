"""M3 and the two momenta against slow forms, and what all four optimizers have in common."""

import pytest
import torch
from torch import nn
from torch.nn.functional import silu

from retentia.components.naming import Chosen
from retentia.components.optimizers.building import build_optimizer
from retentia.components.optimizers.deep_momentum import DeepMomentum
from retentia.components.optimizers.delta_momentum import DeltaMomentum
from retentia.components.optimizers.m3 import M3
from retentia.components.training.checkpoint_file import SafetensorsCheckpoints
from tests.backbones import assert_same, backbone, tokens

NAMES = ["m3", "dgd", "delta-momentum", "deep-momentum"]


def gradients(*shape):
    return torch.randn(7, *shape, generator=torch.Generator().manual_seed(0)).double()


def moved(kind, grads, **options):
    """Where the steps take a weight that starts at zero."""
    weight = torch.zeros_like(grads[0])
    optimizer = kind([weight], **options)
    for grad in grads:
        weight.grad = grad.clone()
        optimizer.step()
    return weight


def ns(matrix):
    """Muon's polynomial, applied to the singular values."""
    left, values, right = torch.linalg.svd(matrix, full_matrices=False)
    values = values / (values.norm() + 1e-7)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return left * values @ right


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
@pytest.mark.parametrize("mode", ["literal", "ema"])
def test_m3_equals_its_closed_form(mode, shape):
    def memory(items, beta):
        if mode == "literal":
            return beta * items.sum(0)
        terms = ((1 - beta) * beta**age * x for age, x in enumerate(items.flip(0)))
        return sum(terms, torch.zeros(shape).double())

    grads, expected = gradients(*shape), 0
    for t in range(1, 8):
        periods = grads[: (t - 1) // 3 * 3].reshape(-1, 3, *shape)
        slow = memory(periods.sum(1) if mode == "literal" else periods.mean(1), 0.7)
        variance = memory(grads[:t] ** 2, 0.95) / (1 if mode == "literal" else 1 - 0.95**t)
        expected -= 0.1 * (ns(memory(grads[:t], 0.8)) + 0.3 * ns(slow)) / (variance + 1e-8).sqrt()
    assert_same(moved(M3, grads, lr=0.1, mode=mode, betas=(0.8, 0.95, 0.7), period=3), expected)


def test_literal_m3_ignores_the_betas_of_its_momenta():
    one, other = (
        moved(M3, gradients(3, 5), lr=1, mode="literal", period=2, betas=betas)
        for betas in [(0.9, 0.5, 0.9), (0.3, 0.5, 0.6)]
    )
    torch.testing.assert_close(one, other, rtol=0, atol=1e-5)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_delta_momentum_equals_its_recurrence(shape):
    momentum, expected = torch.zeros(shape).double(), 0
    for grad in gradients(*shape):
        kept = 0.9 * torch.eye(shape[1]).double() - 0.5 * grad.T @ grad / grad.square().sum()
        momentum = momentum @ kept - 0.1 * grad
        expected += momentum
    assert_same(moved(DeltaMomentum, gradients(*shape), lr=0.1), expected)


@pytest.mark.parametrize("orthogonalise", [False, True])
def test_deep_momentum_descends_its_inner_loss_as_autograd_does(orthogonalise):
    start = torch.randn(4, 5, generator=torch.Generator().manual_seed(0)).double()

    def network(grad, direct, down, up):
        return direct + silu(grad / grad.norm(dim=1, keepdim=True) @ (start + up).T) @ down.T / 2

    phi, expected = [torch.zeros(x).double() for x in [(3, 5), (5, 4), (4, 5)]], 0
    for grad in gradients(3, 5):
        phi = [x.requires_grad_() for x in phi]
        slopes = torch.autograd.grad((network(grad, *phi) * grad).sum(), phi)
        phi = [0.9 * x.detach() - 0.1 * slope for x, slope in zip(phi, slopes, strict=True)]
        expected += 0.1 * ns(network(grad, *phi)) if orthogonalise else network(grad, *phi)
    found = moved(DeepMomentum, gradients(3, 5), lr=0.1, hidden=4, orthogonalise=orthogonalise)
    assert_same(found, expected)


def test_without_their_additions_both_momenta_are_heavy_ball():
    expected = moved(torch.optim.SGD, gradients(3, 5), lr=0.1, momentum=0.9)
    assert_same(moved(DeltaMomentum, gradients(3, 5), lr=0.1, erase=0), expected)
    assert_same(moved(DeepMomentum, gradients(3, 5), lr=0.1, hidden=0), expected)


@pytest.mark.parametrize("kind", [M3, DeltaMomentum, DeepMomentum])
def test_each_expert_is_stepped_alone(kind):
    grads = gradients(3, 5, 4)
    grads[:, 1] = 0  # an expert without tokens
    assert_same(moved(kind, grads), torch.stack([moved(kind, x) for x in grads.unbind(1)]))


@pytest.mark.parametrize("kind", [M3, DeltaMomentum, DeepMomentum])
def test_groups_decay_at_their_own_rates_and_a_closure_gives_the_loss(kind):
    first, second, unused = (torch.ones(2, 2, requires_grad=True) for _ in range(3))
    groups = [{"params": [first, unused]}, {"params": [second], "lr": 0.5}]

    def closure():
        (0 * (first + second).sum()).backward()
        return 7

    assert kind(groups, lr=0.25, weight_decay=0.5).step(closure) == 7
    assert [x.unique().item() for x in (first, second, unused)] == [0.875, 0.75, 1]


@pytest.mark.parametrize("name", NAMES)
def test_a_checkpoint_resumes_exactly(name, tmp_path):
    def start(lr):
        model = backbone(channel=("moe", {"experts": 2}), layers=1)
        options = {"lr": lr} | ({"period": 2} if name == "m3" else {})
        return model, build_optimizer(model, Chosen(name, options), 1e-2, 0.1)

    def train(model, optimizer):
        for seed in range(3):
            optimizer.zero_grad()
            model(input_ids=tokens(2, 5, seed)).logits.square().mean().backward()
            optimizer.step()
        return model.state_dict()

    files, (model, optimizer), (other, resumed) = SafetensorsCheckpoints(), start(1e-4), start(1)
    state = {"model": train(model, optimizer), "optimizer": optimizer.state_dict()}
    files.save_checkpoint(state, tmp_path / "fit")
    state = files.load_checkpoint(tmp_path / "fit")
    other.load_state_dict(state["model"])
    resumed.load_state_dict(state["optimizer"])
    torch.testing.assert_close(train(other, resumed), train(model, optimizer), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: M3([x[0]]), r"not a weight of shape \[2\]"),
        (lambda x: M3([x], mode="exact"), "ema or literal"),
        (lambda x: M3([{"params": [x], "period": 0}]), "period cannot be 0"),
        (lambda x: M3([x], weight_decay=-1), "0 or more"),
        (lambda x: DeltaMomentum([x], momentum=0.3), "at most `momentum`"),
        (lambda x: build_optimizer(nn.LayerNorm(2), Chosen("m3"), 1, 0), "has none"),
    ],
)
def test_what_cannot_work_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build(torch.ones(2, 2))
