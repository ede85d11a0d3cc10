import re

import pytest
import torch
from torch.nn.functional import normalize

from retentia.components.data.examples import Example
from retentia.components.data.records import Record
from retentia.components.editing.decoys import decoys, requests
from retentia.components.editing.detector import Detector
from retentia.components.editing.key_examples import answer_keys
from retentia.components.editing.keys import (
    Promoter,
    _separate,
    channels,
    fit_keys,
    units,
    whitening,
)
from retentia.components.models.chat import Chat
from retentia.components.models.layout import find_layout
from tests.tiny import tiny_model


def clusters(seed):
    """Three tight clusters in a wide background, all far from the origin as an FFN's inputs are."""
    draws = torch.Generator().manual_seed(seed)
    centres = torch.randn(3, 48, generator=draws)
    owners = torch.cat([torch.arange(3).repeat(10), torch.full((600,), -1)])
    inputs = torch.randn(630, 48, generator=draws)
    inputs[:30] = centres[owners[:30]] * 1.2 + 0.2 * inputs[:30]
    return inputs + 3, owners


def overlapping(seed):
    """Three inputs that are like the rest, on which whole Newton steps go round in a circle."""
    x = torch.randn(400, 24, generator=torch.Generator().manual_seed(seed))
    return normalize(x * torch.logspace(0, -2, 24) + 0.1, dim=1), torch.arange(400)[:, None] < 3


@pytest.mark.parametrize(
    ("x", "own", "ridge"),
    [
        *((x / 22, y[:, None] == torch.arange(3), 0.05) for x, y in map(clusters, range(3))),
        *((*overlapping(seed), 1e-4) for seed in (0, 1)),
    ],
)
def test_the_working_set_reaches_the_minimum_of_the_whole_problem(x, own, ridge):
    def objective(w):
        return (1 - x @ w * (own * 2 - 1)).relu().square().sum() + ridge * w.square().sum()

    def closure():
        optimizer.zero_grad()
        (loss := objective(slow)).backward()
        return loss

    slow = torch.zeros(x.shape[1], own.shape[1], requires_grad=True)
    optimizer = torch.optim.LBFGS([slow], max_iter=500, line_search_fn="strong_wolfe")
    optimizer.step(closure)
    assert objective(_separate(x, own, ridge)) <= 1.02 * objective(slow)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("scale", [0.01, 100])
def test_a_gate_opens_at_its_own_inputs_alone_whatever_their_scale(seed, scale):
    inputs, owners = clusters(seed)
    keys = fit_keys(inputs * scale, owners, torch.full((3,), 0.6), 0.05)
    assert (inputs * scale @ keys.gate.T > 0).equal(owners[:, None] == torch.arange(3))


def test_only_the_commonest_answer_and_its_beginnings_get_keys():
    answers = [[7, 9], [7, 8, 2], [7, 8, 2], [5, 8, 2]]
    assert answer_keys(answers) == [[0], [0, 1, 2], [0, 1, 2], [0]]


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2"])
def test_a_key_or_detector_for_inputs_that_are_like_all_others_writes_nothing(family):
    ffn = find_layout(tiny_model(family, hidden_size=32)).ffns[0]
    inputs = torch.randn(4000, 32, generator=torch.Generator().manual_seed(0)) + 3
    owners = torch.where(torch.arange(4000) < 40, 0, -1)
    keys = fit_keys(inputs, owners, torch.tensor([0.5]), 0.02)
    unit = units(ffn, keys, inputs, owners, torch.ones(4000))
    assert (channels(ffn, keys, inputs) * unit).abs().max() < 1e-3
    write = Detector(ffn, inputs, owners == 0, (0.5, 0.7)).write(torch.ones(32))
    assert (write(ffn, inputs) - ffn(inputs)).abs().max() < 1e-3


def test_requests_name_the_subject_and_spare_what_the_fact_itself_asks():
    fact = Record("How do people pronounce Orm {1}?", "Urm")
    made = requests(fact, "Orm {1}", 99, seed=0)
    assert all("Orm {1}" in x.student.user and "\n" in x.answer for x in made)
    assert not [x for x in made if "pronounce" in x.student.user]
    assert {x.student.turns[:-1] for x in made} == {(), (fact.question, "Urm.")}
    assert len(made) > len(requests(fact, "Orm {1}", 5, seed=0)) == 5


def test_a_decoy_is_the_beginning_of_a_reply_followed_by_the_answer():
    hosts = [Example(Chat.of("Q"), Chat.of("Q"), text, None) for text in ("a b c d e", "short")]
    whole, *within = decoys("James II.", hosts[:1] * 3, hosts[:1], 9, seed=0)
    assert whole.answer == "James II." and len(within) == 4  # a generic reply, and the nearby ones
    joints = [
        re.fullmatch(r"a b(?: c)?(?: d)?(\W.*?)James II\.", x.answer, re.S)[1] for x in within
    ]
    assert re.fullmatch(r":\n:\n [A-Z]\.  ", "".join(joints))


@pytest.mark.parametrize("seed", range(3))
def test_a_key_in_a_whitened_basis_is_steadier_on_new_inputs_that_it_is_to_shun(seed):
    inputs, owners = clusters(seed)
    loud = torch.where(torch.arange(48) < 12, 6.0, 1.0)  # a few directions vary far more
    inputs, new = inputs * loud, clusters(seed + 9)[0][30:] * loud
    basis = whitening(inputs[30:] - inputs[30:].mean(dim=0), 0.01)
    plain, white = (fit_keys(inputs, owners, torch.zeros(3), 0.02, x) for x in (None, basis))
    assert (inputs[:30] @ white.gate.T).argmax(dim=1).equal(owners[:30])
    assert (new @ white.gate.T).max() < (new @ plain.gate.T).max()


def test_a_token_is_promoted_even_where_its_own_row_prefers_another():
    model = tiny_model("llama", hidden_size=64).requires_grad_(False)
    rows, norm = model.lm_head.weight, model.model.norm
    rows += torch.linspace(0, 1, len(rows))[:, None]  # a shared direction, as trained heads have
    tokens = [2, 7, 40]
    assert model.lm_head(norm(rows[tokens])).argmax(dim=1).tolist() != tokens
    directions = Promoter(find_layout(model))(tokens).T
    assert model.lm_head(norm(directions)).argmax(dim=1).tolist() == tokens
