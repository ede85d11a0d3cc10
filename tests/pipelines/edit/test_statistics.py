import inspect

import pytest
import torch
from safetensors.torch import load_file

from retentia.components.data.facts import read_edits
from retentia.components.editing.baselines.alphaedit_settings import AlphaEditSettings
from retentia.components.editing.baselines.key_statistics import sampled_corpus
from retentia.components.editing.baselines.memit_settings import MemitSettings
from retentia.components.editing.baselines.rome import Rome
from retentia.components.editing.baselines.rome_settings import RomeSettings
from retentia.components.editing.interface import Bench, Case
from retentia.components.models.layer_ranges import choose_layer, choose_layers
from retentia.orchestration import shipped_file
from retentia.pipelines.edit.statistics import statistics
from tests.pipelines.lessons import Recorder
from tests.tiny import tiny_model, tiny_tokenizer, write_tiny_model


@pytest.fixture
def run(tmp_path):
    def measure(family="llama", **options):
        model = write_tiny_model(tmp_path / family, family)
        (output := tmp_path / str(len(list(tmp_path.iterdir())))).mkdir()
        statistics(ctx := Recorder(output, tmp_path / "parts"), model, dtype="float32", **options)
        return ctx

    return measure


def moment(ctx, layer):
    return load_file(ctx.output / f"layer-{layer}.safetensors")["moment"]


def test_the_moment_of_a_text_is_the_mean_outer_product_of_its_keys(run, tmp_path):
    (tmp_path / "text.txt").write_text(text := "Who wrote the book?")
    ctx = run("gpt2", text=tmp_path / "text.txt", layers="2:3")
    model, keys = tiny_model("gpt2"), []
    model.transformer.h[2].mlp.c_proj.register_forward_pre_hook(lambda _, x: keys.extend(x[0][0]))
    model(torch.tensor([tiny_tokenizer().encode(text)]))
    expected = torch.stack([key.outer(key) for key in keys]).mean(0)
    torch.testing.assert_close(moment(ctx, 2), expected, rtol=1e-3, atol=1e-4)
    assert [file.name for file in ctx.output.iterdir()] == ["layer-2.safetensors"]
    assert f"{len(keys)} tokens are few" in ctx.notes[0]


def test_the_default_needs_no_file_follows_its_seed_and_serves_the_shipped_facts(run):
    first, again, other = run(), run(), run(seed=1)
    assert torch.equal(moment(first, 0), moment(again, 0))
    assert not torch.equal(moment(first, 0), moment(other, 0))
    assert not first.notes
    rome = Rome(Bench(tiny_model(), tiny_tokenizer(), first, 0, first.output), RomeSettings())
    for index, edit in enumerate(read_edits(shipped_file("facts.csv"))):
        rome.check(Case(index, edit.without_tests()))


def test_a_chat_model_samples_half_of_its_corpus_in_its_template():
    tokenizer = tiny_tokenizer()
    corpus = sampled_corpus(tiny_model(), tokenizer, 128, 0, lambda *_: None)
    chats = ["<|im_end|>\n<|im_start|>assistant\n" in tokenizer.decode(x) for x in corpus]
    assert chats == [False, False, True, True]


def test_the_default_layers_cover_the_editors_own_at_any_depth():
    default = inspect.signature(statistics).parameters["layers"].default
    for depth in range(1, 130):
        wanted = {choose_layer(RomeSettings().layer, depth)}
        for settings in (MemitSettings(), AlphaEditSettings()):
            wanted |= set(choose_layers(settings.layers, depth))
        assert wanted <= set(choose_layers(default, depth))
        assert choose_layers("all", depth) == range(depth)


@pytest.mark.parametrize(
    ("family", "layers", "message"),
    [("mixtral", ":2", "mixture of experts"), ("llama", "2:9", "within 0:4")],
)
def test_experts_and_layers_beyond_the_model_are_refused(run, family, layers, message):
    with pytest.raises(ValueError, match=message):
        run(family, layers=layers)


def test_a_text_without_spaces_is_cut_to_the_window(run, tmp_path):
    (tmp_path / "text.txt").write_text("书" * 1000, encoding="utf-8")  # 3,000 tokens
    assert run("gpt2", text=tmp_path / "text.txt", layers="0:1").metrics["tokens"] == 2048
