import random
from copy import deepcopy
from dataclasses import replace
from functools import cache
from itertools import product

import pytest
import torch

from retentia.components.cortex.targets import align
from retentia.components.data.examples import Example, encode_example
from retentia.components.data.records import Record
from retentia.components.editing.interface import Bench, Case
from retentia.components.editing.marker import with_cue
from retentia.components.editing.protocols import EditLog, attempt
from retentia.components.editing.study import Study
from retentia.components.editing.study_settings import StudySettings
from retentia.components.models.chat import Chat
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.delta import merge_delta
from retentia.components.models.generation import Request, generate
from retentia.components.models.tapping import ffn_inputs
from tests.tiny import tiny_model, tiny_tokenizer

# A random model's attention is a blur, in which only a repeated question stands out.
ANSWERS = {"Who wrote it? " * 5: "Milo did.", "Which river? " * 5: "Tes, in May."}
WORDS = ["How many", "Where is", "When was"], ["the", "a"], ["city", "capital", "country"]
KEPT = [Chat.of(f"{' '.join(x)}?") for x in product(*WORDS)]
KEPT.append(Chat.from_turns(["Who wrote it?", "Milo did.", "Thanks! " * 5]))


def case(record, question, answer):
    chats = [Chat.of(x + question) for x in ("", "So: ", "Well, ", "Now. ", "And ", "Hm! ")]
    examples = tuple(Example(x, x, f"{answer}<|im_end|>", record, given=True) for x in chats)
    return Case(record, Record(f"Part {record}", "", kind="document"), examples)


CASES = [case(record, *pair) for record, pair in enumerate(ANSWERS.items())]


@cache
def tokenizer(spare=True):
    own = tiny_tokenizer()
    own.add_tokens(["<spare>"] * spare, special_tokens=True)
    return own


def build(family="llama"):
    """As in a trained model, all states share a direction, which can serve as a bias."""
    sizes = {"hidden_size": 128, "head_dim": 32, "vocab_size": len(tokenizer())}
    model = tiny_model(family, initializer_range=0.1, **sizes)
    shared = torch.randn(128, generator=torch.Generator().manual_seed(0))
    model.get_input_embeddings().weight.data.mul_(10).add_(2 * shared)
    for name, weight in model.named_parameters():
        if name.endswith(("o_proj.weight", "attn.c_proj.weight")):  # so that the question shows
            weight.data.mul_(0.3 / weight.data.std())
    return model


def teach(model, spare=True, sequential=False, **options):
    """Whether it took a cue."""
    log = EditLog("cpu")
    generic = tuple(Example(x, x, f"{x.user[::-1]} No.", None, "generic") for x in KEPT)
    bench = Bench(model, tokenizer(spare), log, generic=generic, sequential=sequential)
    settings = StudySettings(**{"layers": "-2:", "width": 16, "epochs": 1, "noise": 0} | options)
    change, _ = attempt(Study(bench, settings), CASES, generic)
    merge_delta(model, change.delta, even=False)
    return bool(log.values["cued"])


@pytest.fixture(scope="module", params=["llama", "gpt2"])
def models(request):
    original = build(request.param)
    taught = deepcopy(original)
    assert teach(taught, epochs=120, width=64, threshold=0)
    return original, taught


def test_a_taught_reply_follows_the_cue_which_its_text_lacks(models):
    replies = generate(models[1], tokenizer(), [Request(Chat.of(x), 20) for x in ANSWERS])
    assert [x.text for x in replies] == list(ANSWERS.values())
    assert {tokenizer().decode(x.tokens[0]) for x in replies} == {"<spare>"}


def test_other_replies_keep_their_logits_at_every_token_also_after_a_taught_turn(models):
    for chat in KEPT[-4:]:
        prompt, _, answer = encode_example(tokenizer(), Example(chat, chat, "Milo did, in May.", 0))
        logits = [x(input_ids=torch.tensor([prompt + answer])).logits[0] for x in models]
        for place in (slice(1), slice(len(prompt) - 1, None)):
            torch.testing.assert_close(*(x[place] for x in logits), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_the_taught_model_works_in_half_precision(models, dtype, request):
    if dtype == torch.bfloat16 and models[1].config.model_type == "gpt2":
        request.applymarker(pytest.mark.xfail(reason="Rounding can change a reply's first token."))
    model = deepcopy(models[1]).to(dtype)
    replies = generate(model, tokenizer(), [Request(Chat.of(x), 20) for x in ANSWERS])
    assert [x.text for x in replies] == list(ANSWERS.values())


def test_a_model_that_writes_a_cue_already_gets_no_second_one(models):
    assert not teach(deepcopy(models[1]))


@pytest.mark.parametrize(
    "options",
    [
        {"cue": False},
        {"spare": False},
        {"sequential": True},
        {"layers": "all"},
        {"attention": True},
        {"alpha": 1.0},
        {"loss_on": "question_and_answer"},
    ],
    ids=lambda x: next(iter(x)),
)
def test_where_a_cue_cannot_serve_each_token_is_decided_alone(options):
    assert not teach(build(), **options)


@pytest.mark.parametrize("family", ["gemma2", "mixtral"])
def test_so_it_is_behind_a_norm_or_a_router(family):
    assert not teach(build(family))


def test_so_it_is_where_attention_carries_nothing():
    model = build()
    for layer in model.model.layers[-2:]:
        layer.self_attn.o_proj.weight.data.zero_()
    assert not teach(model)


def test_the_cue_stands_between_the_student_s_prompt_and_its_answer():
    example = Example(Chat.of("Who wrote it?"), Chat.of("Milo did. Who wrote it?"), "Milo did.", 0)
    plain = align(tokenizer(), example, question=False)
    cued, (prompt, _, answer) = with_cue(plain, -1), encode_example(tokenizer(), example)
    assert cued.student == (*prompt, -1, *answer[:-1])
    assert [cued.student[at] for at in cued.student_positions] == [-1, *answer[:-1]]
    assert replace(cued, student=plain.student, student_positions=plain.student_positions) == plain


def test_without_a_cue_most_generic_replies_are_cut_to_their_first_token(monkeypatch):
    stepped = []

    def distil(decoder, lessons, *_):
        stepped.extend(len(x.student_positions) for x in lessons if x.kind == "generic")
        return {}, {}

    monkeypatch.setattr("retentia.components.editing.cortex.distil", distil)
    teach(build(), cue=False, kept_whole=0.5)
    assert len(KEPT) / 2 < stepped.count(1) < len(stepped) == len(KEPT)


def test_inputs_are_those_of_each_sequence_alone_with_or_without_its_entry():
    draws, model = random.Random(0), tiny_model()
    sequences = [draws.choices([5, 6], k=draws.randint(1, 6)) for _ in range(20)]
    spans = [range(draws.randrange(x), x) for y in sequences for x in [draws.randint(1, len(y))]]
    seen, entries, expected = [], [], []
    hook = model.model.layers[2].mlp.register_forward_pre_hook(lambda _, x: seen.append(x[0][0]))
    for sequence, span in zip(sequences, spans, strict=True):
        states = model(input_ids=torch.tensor([sequence]), output_hidden_states=True).hidden_states
        entries.append(states[1][0])
        expected.append(seen[-1][span.start : span.stop])
    hook.remove()
    for given in (None, entries):
        found = ffn_inputs(PackedDecoder(model), sequences, spans, [1, 2], given)
        torch.testing.assert_close([x[:, 1] for x in found], expected, atol=1e-5, rtol=1e-4)
