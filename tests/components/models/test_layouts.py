"""Every layout, against Transformers' own forward pass, generation and files."""

import pytest
import torch
from transformers import AutoModelForCausalLM

from retentia.components.cortex.distillation import by_layer, collect_delta, create_writes
from retentia.components.cortex.settings import CortexSettings
from retentia.components.models.chat import Chat, encode_prompt
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.delta import merge_delta, merged
from retentia.components.models.generation import Request, generate
from retentia.components.models.layout import find_layout
from retentia.components.models.packing import pack_sequences
from tests.tiny import LAYOUTS, MIXTURES, tiny_layout, tiny_model, tiny_tokenizer

TOKENIZER = tiny_tokenizer()
LONG = list(range(10, 60))  # longer than the sliding windows
CLOSE = {"atol": 2e-4, "rtol": 1e-4}


@torch.no_grad()
def plain_logits(model, tokens=LONG):
    return model(torch.tensor([tokens])).logits[0]


def random_writes(model, **options):
    settings = CortexSettings(**{"width": 3, "layers": "1:"} | options)
    writes = create_writes(find_layout(model), settings)
    generator = torch.Generator().manual_seed(0)
    for parameter in writes.parameters():
        parameter.data.normal_(std=0.15, generator=generator)
    return writes


@pytest.mark.parametrize("family", LAYOUTS)
@torch.no_grad()
def test_a_packed_forward_pass_equals_the_models_own(family):
    decoder = PackedDecoder(tiny_layout(family))
    decoder.verify()
    sequences = [LONG, [*LONG[:3], 99, 98], [7, 8]]
    (pack,) = pack_sequences(sequences, 100)
    *_, last = decoder.states(pack)
    for member, nodes in zip(pack.members, pack.nodes, strict=True):
        expected = plain_logits(decoder.model, sequences[member])
        torch.testing.assert_close(decoder.logits(last[nodes]), expected, **CLOSE)


@pytest.mark.parametrize("family", LAYOUTS)
def test_greedy_replies_equal_those_of_transformers(family):
    model = tiny_layout(family)
    # Two that share a batch, of which one outgrows the window, and one that is too long for it.
    prompts = [Chat.of("Who?", "a"), Chat.of("Who wrote éééééé?", "a"), Chat.of("Which é " * 9)]
    requests = [Request(prompt, length) for prompt, length in zip(prompts, (3, 7, 3), strict=True)]
    for request, reply in zip(requests, generate(model, TOKENIZER, requests), strict=True):
        tokens = torch.tensor([encode_prompt(TOKENIZER, request.prompt)])
        output = model.generate(tokens, max_new_tokens=request.max_tokens, do_sample=False)
        assert list(reply.tokens) == [x for x in output[0, tokens.shape[1] :].tolist() if x != 2]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        *((family, {"write": "structural"}) for family in LAYOUTS),
        *((family, {"write": "synaptic", "attention": True}) for family in LAYOUTS),
        *((family, {"experts": "separate", "init": "copy"}) for family in MIXTURES),
        ("gpt2", {"init": "copy", "attention": True}),
    ],
)
@torch.no_grad()
def test_a_write_merges_exactly_survives_saving_and_is_undone(family, options, tmp_path):
    model = tiny_layout(family)
    writes, decoder = random_writes(model, **options), PackedDecoder(model)
    weights = {name: x.clone() for name, x in model.state_dict().items()}
    described, before = (model.config.to_dict(), repr(model)), plain_logits(model)
    rows = torch.tensor([0, 7, 49])
    *_, last = decoder.states(pack_sequences([LONG], 99)[0], writes=by_layer(writes), rows=rows)
    written = decoder.logits(last[rows])
    assert (written - before[rows]).abs().max() > 0.02

    with merged(model, collect_delta(writes)):
        torch.testing.assert_close(plain_logits(model)[rows], written, **CLOSE)
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)
    assert (model.config.to_dict(), repr(model)) == described
    assert torch.equal(plain_logits(model), before)

    merge_delta(model, collect_delta(writes))
    model.save_pretrained(tmp_path)
    reloaded = AutoModelForCausalLM.from_pretrained(tmp_path)
    torch.testing.assert_close(plain_logits(reloaded)[rows], written, **CLOSE)


@pytest.mark.parametrize("family", ["llama", "phi3", "gpt2", "mixtral"])
@torch.no_grad()
def test_a_projection_is_the_matrix_that_its_module_applies(family):
    projections = find_layout(tiny_layout(family)).projections(2)
    expected = {
        "llama": "gate_proj up_proj down_proj q_proj k_proj v_proj o_proj",
        "phi3": "gate_up_proj down_proj qkv_proj o_proj",
        "gpt2": "up_proj down_proj qkv_proj o_proj",
        "mixtral": "q_proj k_proj v_proj o_proj",
    }
    assert list(projections) == expected[family].split()
    for projection in projections.values():
        identity = torch.eye(projection.weight.shape[1])
        applied = projection.module(identity) - projection.module(0 * identity)
        torch.testing.assert_close(applied.T, projection.weight)


@pytest.mark.parametrize(
    ("family", "options", "reason"),
    [
        ("gpt_neox", {}, "not laid out as"),
        ("starcoder2", {"quantization_config": {"bits": 4}}, "quantised"),
        ("nemotron", {}, "its FFNs are not"),
        ("glm4_moe", {"n_routed_experts": 8, "moe_intermediate_size": 8}, "its FFNs are not"),
    ],
)
def test_other_layouts_are_refused_with_the_reason(family, options, reason):
    with torch.device("meta"), pytest.raises(ValueError, match=f"'{family}': .*{reason}"):
        find_layout(tiny_model(family, **options))
