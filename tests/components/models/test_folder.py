import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from retentia.components.models.folder import edited_models, load_model, load_tokenizer, save_edited
from retentia.components.models.manifest import MANIFEST
from retentia.components.models.precision import choose_dtype
from tests.tiny import write_tiny_model


@pytest.fixture
def base(tmp_path):
    return write_tiny_model(tmp_path / "base")


def channels(layer, value):
    row = torch.full((1, 32), value)
    parts = {"gate_proj": row, "up_proj": row * 2, "down_proj": row.T * 3}
    return {f"{layer}.{name}.channels": tensor for name, tensor in parts.items()}


def weights(model):
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def test_edits_chain_in_order(base, tmp_path):
    product = {"1.up_proj.left": torch.ones(49, 1), "1.up_proj.right": torch.ones(1, 32)}
    save_edited(tmp_path / "first", base, [(None, channels(1, 0.5))])
    save_edited(tmp_path / "second", tmp_path / "first", [(None, product | channels(2, 0.25))])

    model = load_model(tmp_path / "second", dtype="float32")
    old = load_file(base / "model.safetensors")["model.layers.1.mlp.up_proj.weight"]
    expected = torch.cat([old + 1, torch.full((1, 32), 2.0), torch.zeros(1, 32)])
    assert torch.equal(model.model.layers[1].mlp.up_proj.weight, expected)
    assert model.model.layers[2].mlp.down_proj.weight[0, 48:].tolist() == [0, 0.75]
    assert not model.training
    assert load_tokenizer(tmp_path / "second").get_vocab() == load_tokenizer(base).get_vocab()


def test_each_single_edit_starts_from_the_original(base, tmp_path):
    product = {"0.up_proj.left": torch.ones(48, 1), "0.up_proj.right": torch.ones(1, 32)}
    deltas = [((0,), channels(1, 0.5)), ((2,), product), ((3,), channels(3, 0.1))]
    save_edited(tmp_path / "single", base, deltas)

    found = [(records, weights(model)) for records, model in edited_models(tmp_path / "single")]
    assert [records for records, _ in found] == [(0,), (2,), (3,)]
    for (records, delta), (_, actual) in zip(deltas, found, strict=True):
        save_edited(alone := tmp_path / f"alone{records[0]}", base, [(None, delta)])
        ((everything, model),) = edited_models(alone)
        assert everything is None
        torch.testing.assert_close(actual, weights(model), rtol=0, atol=0)
    with pytest.raises(ValueError, match="separate model for each record"):
        load_model(tmp_path / "single")


def test_an_unedited_model_cannot_pass_for_an_edited_one(base, tmp_path):
    with pytest.raises(ValueError, match="has no edits"):
        next(edited_models(base))
    save_edited(tmp_path / "misfit", base, [(None, channels(7, 1.0))])
    with pytest.raises(ValueError, match="does not fit its base model"):
        load_model(tmp_path / "misfit")
    save_edited(tmp_path / "lost", base, [(None, channels(1, 1.0))])
    (tmp_path / "lost" / "delta-0.safetensors").unlink()
    with pytest.raises(ValueError, match="cannot be read"):
        load_model(tmp_path / "lost")


def test_a_newer_format_a_lost_base_and_a_stray_folder_are_named(base, tmp_path):
    save_edited(edited := tmp_path / "edited", base, [(None, {})])
    shutil.rmtree(base)
    with pytest.raises(ValueError, match="lost its base"):
        load_model(edited)
    (edited / MANIFEST).write_text(json.dumps({"format": 99}))
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        load_model(edited)
    with pytest.raises(ValueError, match="not a model folder"):
        load_model(tmp_path)


def test_gemma_2_is_loaded_with_the_cap_on_its_attention(tmp_path):
    folder = write_tiny_model(tmp_path, "gemma2", attn_logit_softcapping=0.1)
    eager = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    tokens = torch.arange(3, 12)[None]
    loaded = load_model(folder, dtype="float32")
    torch.testing.assert_close(loaded(tokens).logits, eager(tokens).logits)


def test_missing_tensors_are_refused_rather_than_left_random(base):
    tensors = load_file(base / "model.safetensors")
    del tensors["model.layers.0.mlp.up_proj.weight"]
    save_file({name: x.clone() for name, x in tensors.items()}, base / "model.safetensors")
    with pytest.raises(ValueError, match=r"lack 1 .*layers\.0\.mlp\.up_proj"):
        load_model(base)


def test_auto_is_float32_on_every_cpu_and_bfloat16_on_a_gpu_that_has_it(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": True})
    assert choose_dtype("auto", "cpu") == torch.float32
    for native, expected in [(True, torch.bfloat16), (False, torch.float32)]:
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda native=native, **_: native)
        assert choose_dtype("auto", "cuda:1") == expected
