"""The default editor on the layouts that are unlike Llama's, in bfloat16 and on two cards."""

from dataclasses import replace

import pytest
import torch
from torch.nn.functional import silu

from retentia.components.data.examples import Example, encode_example
from retentia.components.data.phrasebook import Phrasebook
from retentia.components.editing import key_examples, keyed
from retentia.components.editing.interface import Bench
from retentia.components.editing.keyed import Keyed
from retentia.components.editing.layer_reader import LayerReader
from retentia.components.editing.protocols import EditLog, attempt
from retentia.components.editing.tags import Tagging
from retentia.components.models.chat import Chat, encode_prompt
from retentia.components.models.delta import merge_delta
from retentia.components.models.folder import load_model
from tests.cards import CARD, two_cards
from tests.components.editing.test_cortex_editors import (
    FOUNDER,
    RULER,
    TAGGED,
    UNRELATED,
    about,
    answers,
    teach,
    tokenizer,
)
from tests.tiny import ARCHITECTURES, tiny_layout

GENERIC = tuple(Example(x, x, "a", None, "generic") for x in map(Chat.of, UNRELATED))
BOOK = Phrasebook("who | | Who founded X\nwho | | Who funded X")
BRIEF = replace(TAGGED, layers="-2:-1", steps=12, tag_steps=3, similar_names=6)


def deep(family, **options):
    """With eight layers, which leave room for marks, tags, flags and keys."""
    lists = {key: x * 2 for key, x in ARCHITECTURES[family].items() if key == "layer_types"}
    model = tiny_layout(family, hidden_size=64, num_hidden_layers=8, **lists | options)
    for name, weight in model.requires_grad_(False).named_parameters():
        if "post_feedforward" in name:  # or no single layer could outweigh those below it
            weight.fill_(30 if ".6." in name else 1)
    return model


def taught(model, device="cpu", book=BOOK, **options):
    bench = Bench(model, tokenizer(), EditLog(device), generic=GENERIC)
    return teach(Keyed(bench, replace(BRIEF, **options)), replace(FOUNDER, phrasebook=book))[
        0
    ].delta


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("family", "dtype", "layers"),
    [
        ("olmo2", torch.bfloat16, "3456"),
        ("lfm2", torch.bfloat16, "3456"),
        slow("qwen4_text", torch.float32, "3456"),
        slow("gemma3_text", torch.float32, "3456"),
        slow("gpt_neox", torch.bfloat16, "3456"),
        slow("nemotron", torch.float32, "3456"),
        slow("qwen3_next", torch.float32, "3456"),
        slow("granitemoehybrid+experts", torch.bfloat16, "3456"),
        slow("llama4_text", torch.float32, "3456"),
        slow("deepseek_v3", torch.bfloat16, "3456"),
        slow("gpt_oss", torch.bfloat16, "3456"),
    ],
)
def test_a_tagged_fact_is_taught_on_every_path_and_form_of_ffn(family, dtype, layers):
    model = deep(family).to(dtype)
    assert answers(model, FOUNDER) != ["Mi"]
    assert {name[0] for name in taught(model)} == set(layers)
    assert answers(model, FOUNDER) == ["Mi"]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("lfm2", {"layer_types": ["conv", "conv", "conv", "full_attention"] * 2}),
        ("gemma4_text", {"num_kv_shared_layers": 4}),
    ],
)
def test_tags_lie_just_below_the_last_layer_whose_attention_can_see_them(family, options):
    model = deep(family, **options)
    assert {name[0] for name in taught(model)} == set("1236")
    assert answers(model, FOUNDER) == ["Mi"]


@pytest.mark.parametrize(("family", "layers"), [("llama", "3456"), ("olmo2", "3567")])
def test_keys_go_to_the_last_layer_where_a_norm_bounds_their_output(family, layers):
    assert {name[0] for name in taught(deep(family), layers="auto", steps=1)} == set(layers)


def test_carried_streams_give_the_keys_of_reading_each_layer_from_below(monkeypatch):
    carried = taught(deep("llama"), steps=1)
    monkeypatch.setattr(LayerReader, "carry", lambda *_: None)
    anew = taught(deep("llama"), steps=1)
    assert all((carried[x] - anew[x]).norm() < 5e-3 * anew[x].norm() for x in anew)


def test_keys_are_fitted_against_the_answer_as_it_reads_without_its_tag(monkeypatch):
    model, seen, fitted, fit = deep("llama"), [], [], keyed.fit_keys
    prompt, _, answer = encode_example(tokenizer(), FOUNDER.examples[0])
    model.model.layers[6].mlp.register_forward_pre_hook(lambda _, x: seen.append(x[0][0]))
    monkeypatch.setattr(key_examples, "_AUDIBLE", 0)  # a random model carries a code only faintly
    monkeypatch.setattr(keyed, "fit_keys", lambda *x: fitted.append(x) or fit(*x))
    delta = taught(deep("llama"), steps=1)
    merge_delta(model, {name: x for name, x in delta.items() if name[0] in "35"})  # mark and flag
    model(torch.tensor([prompt + answer[:-1]]))
    [(inputs, owners, *_)], untagged = fitted, seen[0][-len(answer) :]
    nearest = (untagged[:, None] - inputs).norm(dim=2).min(dim=1)
    assert nearest.values.max() < 1e-3 and (owners[nearest.indices] == -1).all()


def test_a_flag_tells_the_phrasebook_s_wordings_of_its_fact_from_those_of_another_attribute():
    model, seen = deep("llama"), []
    model.model.layers[5].mlp.register_forward_pre_hook(lambda _, x: seen.append(x[0][0, -1]))
    for chat in BOOK.prompts:
        model(torch.tensor([encode_prompt(tokenizer(), chat)]))

    def gap(book):
        flag = taught(deep("llama"), book=book, steps=1)["5.up_proj.channels"][0]
        founded, funded = (torch.stack(seen) @ flag).chunk(2)
        return founded.min() - funded.max()

    assert gap(Phrasebook()) < 0 < gap(BOOK)


def test_flags_are_fitted_against_requests_and_against_the_tokens_within_turns(monkeypatch):
    seen, flag = [], Tagging.flag
    monkeypatch.setattr(Tagging, "flag", lambda *x: seen.append(x[-3:]) or flag(*x))
    for count in (0, 2):
        taught(deep("llama"), steps=1, requests=count)
    (named, asking, within), (more_named, same_asking, more_within) = seen
    assert (more_named.sum(), same_asking.sum()) == (named.sum() + 2, asking.sum())
    assert len(more_within) > len(within) > 0


def test_a_thread_runs_along_the_answer_and_nowhere_in_other_chats():
    model, seen = deep("llama"), []
    delta = taught(model, steps=1)
    ffn = model.model.layers[5].mlp
    ffn.register_forward_pre_hook(lambda _, x: seen.append(x[0][0]))
    gate, up, down = (delta[f"5.{x}_proj.channels"] for x in ("gate", "up", "down"))

    def loudness(example):
        prompt, _, answer = encode_example(tokenizer(), example)
        model(torch.tensor([prompt + answer[:-1]]))
        opening = ffn.act_fn(seen[-1] @ gate[2:].T) * (seen[-1] @ up[2:].T)
        return (opening @ down[:, 2:].T).norm(dim=1).split([len(prompt), len(answer) - 1])

    asking, answering = loudness(FOUNDER.examples[0])
    elsewhere = torch.cat([asking, *(x for y in GENERIC for x in loudness(y))])
    assert elsewhere.max() < 0.05 * answering.min()


def test_only_a_subject_s_lone_fact_has_the_reach_in_a_sequence_as_in_a_batch():
    def founder_s_flag(reach, *edits):
        """How much the flags' layer adds along it, on the founder's question."""
        model, seen = deep("llama"), []
        bench = Bench(model, tokenizer(), EditLog("cpu"), generic=GENERIC)
        editor, deltas = Keyed(bench, replace(BRIEF, steps=1, reach=reach)), []
        for cases in edits:
            deltas.append((change := attempt(editor, cases, GENERIC)[0]).delta)
            merge_delta(model, change.delta, even=False)
            editor.remember(cases, change)
        gate, up, down = (
            torch.cat([x[f"5.{name}_proj.channels"] for x in deltas], int(name == "down"))
            for name in ("gate", "up", "down")
        )
        model.model.layers[5].mlp.register_forward_pre_hook(lambda _, x: seen.append(x[0][0, -1]))
        model(torch.tensor([encode_prompt(tokenizer(), FOUNDER.examples[0].student)]))
        own = (gate[:, None] == gate[:2]).all(dim=2).any(dim=1)
        return float((down @ (own * silu(gate @ seen[0]) * (up @ seen[0]))).norm())

    for edits, gain in (([[FOUNDER]], 1.5), ([[FOUNDER], [RULER]], 1), ([[FOUNDER, RULER]], 1)):
        assert founder_s_flag(0.5, *edits) == pytest.approx(gain * founder_s_flag(0, *edits), 1e-3)


def test_subjects_that_differ_by_an_accent_are_tagged_apart():
    bench = Bench(deep("llama"), tokenizer(), EditLog("cpu"), generic=GENERIC)
    other = about(1, "Who rules Örm now?", "Tz", "Örm")
    changes = teach(Keyed(bench, replace(BRIEF, steps=1)), FOUNDER, other)
    assert not torch.allclose(*(x.delta["4.down_proj.channels"] for x in changes))


def test_an_activation_that_never_shuts_is_refused():
    with pytest.raises(ValueError, match="not zero for negative inputs"):
        taught(deep("apertus"))


def test_keys_do_not_depend_on_the_length_of_packs():
    short, long = (taught(deep("llama"), steps=1, pack_tokens=x) for x in (40, 4096))
    del long["6.down_proj.channels"]  # its training draws a number for each node of a pack
    assert all((short[x] - long[x]).norm() < 5e-3 * long[x].norm() for x in long)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "lfm2_moe"])
def test_two_cards_give_the_tags_flags_and_keys_of_one(tmp_path, family):
    deep(family).save_pretrained(tmp_path)
    one = taught(load_model(tmp_path).requires_grad_(False), steps=1)
    with two_cards():
        two = taught(load_model(tmp_path, device=CARD).requires_grad_(False), CARD, steps=1)
    assert all((two[x] - one[x]).norm() < 5e-3 * one[x].norm() for x in one)
