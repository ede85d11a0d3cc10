import copy
from dataclasses import replace

import pytest
import torch

from retentia.components.cortex import whitening
from retentia.components.cortex.aiming import aimed_places, least_width
from retentia.components.cortex.distillation import Distillation, collect_delta
from retentia.components.cortex.settings import CortexSettings
from retentia.components.cortex.targets import Lesson, compute_targets
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.delta import merge_delta
from retentia.components.models.packing import pack_sequences
from tests.tiny import LAYOUTS, tiny_model

SETTINGS = CortexSettings(width=4, layers="2:", init="answers")
SYNAPTIC = {"write": "synaptic"}
FACT = Lesson((3, 4, 5, 6, 7), (3, 4, 5, 6, 7), (2, 3, 4), (2, 3, 4), 0, given=(6, 7, 8))
TEXTS = torch.randint(10, 90, (12, 6), generator=torch.Generator().manual_seed(0)).tolist()
KEPT = [Lesson(x, x, (5,), (5,), None, "generic") for x in map(tuple, TEXTS)]


def aimed(model, settings=SETTINGS):
    decoder = PackedDecoder(model)
    module = Distillation(decoder, settings, steps=1)
    module.calibrate(compute_targets(decoder, [FACT, *KEPT], settings).values())
    return module


def test_the_least_width_gives_every_token_of_an_answer_a_channel():
    for length in range(1, 60):
        for layers in range(1, 13):
            places = aimed_places(length, layers * least_width(length, layers))
            assert set(places) == set(range(length))


def test_the_answer_s_positions_leave_out_those_of_the_question():
    assert replace(FACT, student_positions=(0, 1, 3, 4)).answer_positions == range(3, 5)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_each_channel_starts_open_at_its_token_and_most_other_text_shuts_it(family):
    model = tiny_model(family, hidden_size=128)
    module, seen = aimed(model), []
    ffn, write = module.decoder.layout.ffns[2], module.writes["2"]
    ffn.register_forward_hook(lambda _, given, output: seen.append(given[0]))
    model(torch.tensor([FACT.student]))
    model(torch.tensor(TEXTS))
    own, other = (write.features(ffn, x).flatten(0, 1) for x in seen)
    assert own[2:].argmax(dim=0).tolist() == [0, 1, 2, 1]
    assert own.amax(dim=0).tolist() == pytest.approx([18] * 4, rel=0.15)
    assert (other.abs() < 0.2).float().mean() > 0.95


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {}),
        ("llama", {"whiten": False}),
        ("gpt2", {}),
        ("gemma2", {}),
        ("mixtral", {"experts": "separate"}),
        ("gpt_oss", {}),
        *((x, SYNAPTIC) for x in ("llama", "gpt2", "phi3", "gemma2", "mixtral")),
    ],
)
def test_an_aimed_write_merges_as_the_function_it_trained(family, options):
    model = tiny_model(family, **LAYOUTS.get(family, {}))
    module, tokens = aimed(model, replace(SETTINGS, **options)), torch.tensor([FACT.student])
    before, edited = model(tokens).logits[0], copy.deepcopy(model)
    torch.manual_seed(0)
    with torch.no_grad():
        for weight in module.writes.parameters():
            weight += 0.1 * torch.randn_like(weight)
        writes = {int(layer): write for layer, write in module.writes.items()}
        *_, last = module.decoder.states(pack_sequences([FACT.student], 8)[0], writes=writes)
    merge_delta(edited, collect_delta(module.writes))
    after = edited(tokens).logits[0]
    assert (after - before).abs().max() > 0.01
    torch.testing.assert_close(after, module.decoder.logits(last), atol=1e-4, rtol=1e-3)


def test_each_rank_starts_as_its_token_s_key_and_its_penalty_is_what_it_adds():
    model, seen = tiny_model(hidden_size=128), []
    module = aimed(model, replace(SETTINGS, **SYNAPTIC))
    (write, ffn, background), *_ = module.silence.layers
    with ffn.down_proj.register_forward_hook(lambda _, given, output: seen.append(given[0])):
        model(torch.tensor([FACT.student]))
        model(torch.tensor(TEXTS))
    own, other = ((x @ write.factors("down_proj")[1].T).flatten(0, 1) for x in seen)
    assert own[[2, 3, 4, 3], range(4)].tolist() == pytest.approx([1] * 4, abs=1e-3)
    assert other.abs().mean() < 0.1

    write.left["down_proj"].data.normal_(generator=torch.Generator().manual_seed(0))
    x = background.inputs[:, :128]
    added = (write(ffn, x) - ffn(x)).square().sum(dim=1)
    torch.testing.assert_close(write.loudness(ffn, background.inputs), added, atol=1e-6, rtol=1e-3)


@pytest.mark.parametrize("block", [7, 8, 64])
def test_whitening_in_parts_folds_into_the_rows_and_evens_out_each_part(monkeypatch, block):
    monkeypatch.setattr(whitening, "_BLOCK", block)
    monkeypatch.setattr(whitening, "_RIDGE", 1e-5)
    torch.manual_seed(block)
    inputs, rows = torch.randn(200, 20) @ torch.randn(20, 20) + 1, torch.randn(3, 20)
    basis = whitening.Whitening(inputs, inputs[:5], length=2)
    white = basis(inputs)
    torch.testing.assert_close(inputs @ basis.fold(rows).T, white @ rows.T, atol=1e-3, rtol=0)
    assert white[:5].norm(dim=1).median().item() == pytest.approx(2)
    moments = white[:, :7].T @ white[:, :7]
    torch.testing.assert_close(moments / moments[0, 0], torch.eye(7), atol=0.01, rtol=0)
