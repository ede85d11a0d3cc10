import pytest
import torch
from transformers import AutoModelForCausalLM

from retentia.components.cortex.distillation import collect_delta
from retentia.components.models.delta import merge_delta, merged, pad_ffn
from retentia.components.models.ffn import count_channels
from retentia.components.models.layout import find_layout
from tests.components.models.test_layouts import CLOSE, plain_logits, random_writes
from tests.tiny import tiny_layout


def widths(model):
    return [count_channels(ffn) for ffn in find_layout(model).ffns]


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_dense_part_and_a_product_equal_a_hook_that_adds_them(family):
    model, delta, hooks = tiny_layout(family), {}, []
    torch.manual_seed(0)
    for name, projection in find_layout(model).projections(1).items():
        outputs, inputs = projection.weight.shape
        dense, left, right = (
            0.1 * torch.randn(x) for x in [(outputs, inputs), (outputs, 2), (2, inputs)]
        )
        delta |= {f"1.{name}.dense": dense, f"1.{name}.left": left, f"1.{name}.right": right}
        change = dense + left @ right
        hooks.append(
            projection.module.register_forward_hook(lambda _, x, y, w=change: y + x[0] @ w.T)
        )
    expected = plain_logits(model)
    for hook in hooks:
        hook.remove()
    merge_delta(model, delta)
    torch.testing.assert_close(plain_logits(model), expected, **CLOSE)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.parametrize("merges", [1, 8])
def test_changes_below_a_step_of_bfloat16_keep_their_effect(family, merges):
    def weight(model):
        return find_layout(model).projections(1)["down_proj"].weight.detach().float()

    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 2}
    model, again = (tiny_layout(family, **sizes).bfloat16() for _ in range(2))
    before, generator = weight(model), torch.Generator().manual_seed(0)
    left, right = (torch.randn(x, generator=generator).sign() for x in [(256, 1), (1, 1024)])
    left[0] = 0
    delta = {"1.down_proj.left": 1e-4 * left, "1.down_proj.right": right}
    for _ in range(merges):
        merge_delta(model, delta)
        merge_delta(again, delta)

    def share_kept(after):
        return ((after - before) * (left @ right)).mean().item() / (1e-4 * merges)

    assert share_kept((before + 1e-4 * left @ right).bfloat16()) < 0.3  # rounded to the nearest
    assert share_kept(weight(model)) == pytest.approx(1, abs=0.03)
    assert weight(model)[0].equal(before[0]) and weight(model).equal(weight(again))


def test_an_uneven_merge_widens_only_the_written_layers_and_can_be_evened():
    even, uneven = tiny_layout("llama"), tiny_layout("llama")
    for layers in ("2:", "1:3"):
        delta = collect_delta(random_writes(even, layers=layers))
        merge_delta(even, delta)
        merge_delta(uneven, delta, even=False)
    assert (widths(even), widths(uneven)) == ([54] * 4, [48, 51, 54, 51])
    pad_ffn(uneven, 1)
    assert widths(uneven) == [uneven.config.intermediate_size] * 4 == [54] * 4
    torch.testing.assert_close(plain_logits(uneven), plain_logits(even), **CLOSE)


def test_experts_grow_in_eights_and_later_edits_fill_the_spare_channels():
    model, whole = tiny_layout("gpt_oss"), tiny_layout("gpt_oss")
    delta, grown = collect_delta(random_writes(model)), []
    for _ in range(3):
        merge_delta(model, delta)
        grown.append(model.config.intermediate_size)
    assert grown == [56, 56, 64]
    merge_delta(whole, {name: 3 * x if "down" in name else x for name, x in delta.items()})
    torch.testing.assert_close(plain_logits(model), plain_logits(whole), **CLOSE)


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("llama", [80] * 4),
        ("gemma3", [80] * 4),
        ("gpt2", [160] * 4),
        ("gpt_oss", [80] * 4),
        ("qwen3_moe", [40, 80, 40, 40]),
    ],
)
def test_padding_reaches_the_multiple_and_changes_no_logit(family, expected, tmp_path):
    model = tiny_layout(family)
    before = plain_logits(model)
    pad_ffn(model, 40)
    pad_ffn(model, 40)
    model.save_pretrained(tmp_path)
    reloaded = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert widths(reloaded) == expected
    torch.testing.assert_close(plain_logits(reloaded), before, **CLOSE)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"4.up_proj.dense": (128, 32)}, "has no '4.up_proj.dense'"),
        ({"stray": (1, 1)}, "has no 'stray'"),
        ({"1.gate_proj.channels": (1, 32)}, "has no '1.gate_proj.channels'"),
        ({"1.o_proj.channels": (1, 32)}, "has no '1.o_proj.channels'"),
        ({"1.up_proj.channels": (1, 32)}, "lacks '1.down_proj.channels'"),
        ({"1.up_proj.left": (128, 2)}, "lacks '1.up_proj.right'"),
        ({"1.up_proj.dense": (32, 128)}, r"shape \[32, 128\] and not \[128, 32\]"),
        ({"1.up_proj.dense": (32,)}, "not a matrix"),
    ],
)
def test_a_delta_that_does_not_fit_is_named_and_changes_nothing(shapes, message):
    model = tiny_layout("gpt2")
    before = plain_logits(model)
    delta = {name: torch.ones(x) for name, x in ({"0.o_proj.dense": (32, 32)} | shapes).items()}
    with pytest.raises(ValueError, match=f"does not fit its base model.*{message}"):
        merge_delta(model, delta)
    assert torch.equal(plain_logits(model), before)


def test_a_block_that_fails_leaves_the_model_as_it_was():
    model = tiny_layout("gpt2")
    before = plain_logits(model)
    with pytest.raises(KeyError), merged(model, collect_delta(random_writes(model))):
        raise KeyError
    assert torch.equal(plain_logits(model), before) and model.config.n_inner is None
