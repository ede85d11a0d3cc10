"""The backbone as a Transformers model."""

import json
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM, StaticCache

from retentia.components.backbone.interface import Reading
from retentia.components.training.language_model import prepare_sublayers
from tests.backbones import VOCABULARY, assert_same, backbone, tokens

MODELS = {
    "grouped": {"mixer": ("attention", {"key_heads": 2, "head_gates": True}), "residual": "hc"},
    "windowed": {"mixer": ("attention", {"window": 3, "full_every": 2}), "residual": "mhc"},
    "paper": {
        "mixer": ("mla", {"window": 4, "rope_size": 4}),
        "channel": ("moe", {"experts": 4, "dense_layers": 1}),
        "residual": "simplehc",
        "tie_embeddings": True,
    },
}
TOKENS = tokens(2, 11)


@pytest.fixture(params=MODELS)
def model(request):
    return backbone(**MODELS[request.param])


def test_the_plain_backbone_is_llama():
    ours = backbone(mixer=("attention", {"key_heads": 2})).float()
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 3}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    llama = LlamaForCausalLM(LlamaConfig(vocab_size=VOCABULARY, **sizes, **heads))
    llama.load_state_dict(ours.state_dict())
    outputs = [each(TOKENS, labels=TOKENS) for each in (ours, llama)]
    torch.testing.assert_close(*((each.logits, each.loss) for each in outputs))


def test_attention_s_convolution_is_that_of_the_recurrent_mixers():
    own = (
        backbone(mixer=("attention", {"convolution": True, "rope_base": None}))
        .model.layers[0]
        .self_attn
    )
    other = backbone(mixer="deltanet").model.layers[0].self_attn
    x = torch.randn(2, 9, 16, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    weights = torch.stack([own.q_proj.weight, own.k_proj.weight, own.v_proj.weight])
    other.in_proj.weight.data = weights.view(3, 4, 4, 16).transpose(0, 1).flatten(0, 2)
    other.taps.data = own.taps.view(4, 3, 4, 4).transpose(1, 2).flatten(1)
    heads = scaled_dot_product_attention(*other.project(x, {}).unbind(2), is_causal=True)
    assert_same(own(x, Reading(x)), own.o_proj(heads.transpose(1, 2).flatten(2)))


def test_a_token_changes_nothing_before_it_or_beside_it(model):
    changed = TOKENS.clone()
    changed[0, 6] = (changed[0, 6] + 1) % VOCABULARY
    before, after = (model.train()(each).logits for each in (TOKENS, changed))
    assert_same((after[0, :6], after[1]), (before[0, :6], before[1]))
    assert (after[0, 7] - before[0, 7]).abs().max() > 1e-6


def test_cached_decoding_equals_one_pass(model):
    cache, pieces = None, []
    for piece in TOKENS.split([5, 1, 3, 1, 1], dim=1):
        logits, cache = model(piece, cache=cache).to_tuple()
        pieces.append(logits)
    assert_same(torch.cat(pieces, dim=1), model(TOKENS).logits)


def test_a_padded_batch_generates_what_each_row_does_alone(model):
    mask = torch.ones_like(TOKENS)
    mask[1, :4] = 0
    options = {"max_new_tokens": 6, "do_sample": False, "pad_token_id": 0}
    together = model.generate(TOKENS, attention_mask=mask, **options)
    for row, start in enumerate([0, 4]):
        prompt = TOKENS[row : row + 1, start:]
        alone = model.generate(
            prompt, attention_mask=torch.ones_like(prompt), use_cache=False, **options
        )
        assert torch.equal(together[row, start:], alone[0])


def test_packed_documents_do_not_see_each_other(model):
    positions = torch.cat([torch.arange(4), torch.arange(7)])[None]
    apart = [model(each).logits for each in TOKENS.split([4, 7], dim=1)]
    assert_same(model(TOKENS, position_ids=positions).logits, torch.cat(apart, dim=1))


def test_it_is_saved_and_loaded_by_transformers(model, tmp_path):
    model.save_pretrained(tmp_path)
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert_same(loaded(TOKENS).logits, model(TOKENS).logits)


def test_activation_checkpointing_changes_no_gradient(model):
    def gradients():
        loss = model.train()(TOKENS).logits.sin().sum()
        return torch.autograd.grad(loss, list(model.parameters()))

    expected = gradients()
    prepare_sublayers(model, checkpointing=True, compiled=False)
    assert_same(gradients(), expected)


def test_a_mixture_equals_a_loop_over_tokens_and_its_bias_evens_the_load():
    mixture = backbone(channel=("moe", {"experts": 4, "balance": 0.01})).model.layers[0].mlp
    x = torch.randn(200, 16, dtype=torch.float64, generator=torch.Generator().manual_seed(0)) + 1
    loads = []
    for _ in range(80):
        mixture.train()(x)
        loads.append(mixture.router.end_step()["expert_load"])
    assert loads[0] > 1.4
    assert loads[-1] < 1.15

    for token in x[:3]:
        scores = (mixture.router.weight @ token).sigmoid()
        chosen = (scores + mixture.router.bias).topk(2).indices
        expected = mixture.shared_expert(token)
        for expert in chosen:
            gate, up = (mixture.experts.gate_up_proj[expert] @ token).chunk(2)
            output = mixture.experts.down_proj[expert] @ (gate * gate.sigmoid() * up)
            expected = expected + scores[expert] / scores[chosen].sum() * output
        assert_same(mixture(token[None])[0], expected)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"mixer": {"name": "planted:Mixer"}}, "If you trust"), ({"format": 4}, "Upgrade")],
)
def test_a_config_cannot_run_a_module_or_be_of_a_later_format(tmp_path, monkeypatch, change, cause):
    backbone().save_pretrained(tmp_path)
    (tmp_path / "planted.py").write_text("raise SystemExit('it ran')")
    monkeypatch.syspath_prepend(tmp_path)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(ValueError, match=cause):
        AutoModelForCausalLM.from_pretrained(tmp_path)


def test_the_manual_s_own_mixer_is_built_by_name_and_streams(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[3] / "docs" / "extending.md").read_text()
    code = next(x for x in manual.split("```") if "class RunningSum" in x).removeprefix("python")
    (tmp_path / "my_mixers.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    model = backbone(mixer=("my_mixers:RunningSum", {"scale": 0.5}))
    _, stream = model(TOKENS[:, :4]).to_tuple()
    assert_same(model(TOKENS[:, 4:], cache=stream).logits, model(TOKENS).logits[:, 4:])


def test_a_count_of_parameters_chooses_the_ffn_width():
    model = backbone(ffn_width=None, parameters=20_000)
    assert abs(model.num_parameters() - 20_000) <= 3 * 16 * 3 / 2
    with pytest.raises(ValueError, match="No width of a dense FFN gives 100"):
        backbone(ffn_width=None, parameters=100)


@pytest.mark.parametrize(
    "channel",
    ["swiglu", pytest.param(("cms", {"periods": (6,)}), marks=pytest.mark.slow)],
    ids=["plain", "cms"],
)
def test_compiled_sublayers_give_the_same_gradients(monkeypatch, channel):
    def gradients():
        return torch.autograd.grad(model(TOKENS).logits.sin().sum(), list(model.parameters()))

    model = backbone(channel=channel, residual="simplehc", layers=1 + (channel != "swiglu")).train()
    expected = gradients()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    with torch._functorch.config.patch(donated_buffer=True):  # to have it put back
        prepare_sublayers(model, checkpointing=True, compiled=True)
        assert_same(gradients(), expected)


def test_a_static_cache_is_refused():
    with pytest.raises(ValueError, match="no static one"):
        backbone()(TOKENS, cache=StaticCache(LlamaConfig(num_hidden_layers=3), max_cache_len=16))
