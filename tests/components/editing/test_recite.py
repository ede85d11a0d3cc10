from copy import deepcopy
from dataclasses import replace
from functools import cache
from itertools import product

import pytest
import torch

from retentia.components.data.examples import Example, encode_example
from retentia.components.data.records import Record
from retentia.components.editing.cue import Directions, choose_cue
from retentia.components.editing.interface import Bench, Case
from retentia.components.editing.protocols import EditLog, attempt
from retentia.components.editing.recite import Recite
from retentia.components.editing.recite_keys import NONE, FitSettings, Problem, fit_competing_keys
from retentia.components.editing.recite_settings import ReciteSettings
from retentia.components.families.negatives import negatives
from retentia.components.models.chat import Chat
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.delta import merge_delta
from retentia.components.models.generation import Request, generate
from tests.tiny import tiny_model, tiny_tokenizer

tokenizer = cache(tiny_tokenizer)
UNRELATED = ["How many are there?", "When did it begin?", "Where was she born?"]
ANSWERS = {"Who wrote the book?": "Milo did.", "Which river flows?": "Tes, in May."}


def case(record, question, answer):
    example = Example(
        Chat.of(question), Chat.of(question), f"{answer}<|im_end|>", record, given=True
    )
    return Case(record, Record(f"Part {record}", "", kind="document"), (example,))


CASES = [case(record, *pair) for record, pair in enumerate(ANSWERS.items())]


def replies(model, questions, length=20):
    requests = [Request(Chat.of(question), length) for question in questions]
    return [reply.text for reply in generate(model, tokenizer(), requests)]


def build(family="llama", kept=(), **config):
    model = tiny_model(family, hidden_size=128, **config).requires_grad_(False)
    requests = [Request(chat, 24) for chat in kept or map(Chat.of, UNRELATED)]
    generic = tuple(negatives(requests, generate(model, tokenizer(), requests), "generic"))
    bench = Bench(model, tokenizer(), EditLog("cpu"), generic=generic)
    return Recite(bench, ReciteSettings(epochs=40, noise=0.1))


def teach(editor, cases):
    change, _ = attempt(editor, cases, editor.bench.generic)
    merge_delta(editor.bench.model, change.delta, even=False)
    editor.remember(cases, change)
    return change


@pytest.mark.parametrize("family", ["llama", "gpt2", "mixtral"])
def test_answers_are_recited_whole_and_other_replies_keep_their_logits(family):
    editor = build(family)
    model, original = editor.bench.model, deepcopy(editor.bench.model)
    teach(editor, CASES)
    assert replies(model, ANSWERS) == list(ANSWERS.values())
    turn = [{"role": "user", "content": UNRELATED[0]}]
    tokens = tokenizer().apply_chat_template(turn, add_generation_prompt=True, return_tensors="pt")
    logits = [x(input_ids=tokens["input_ids"]).logits[0, -1] for x in (model, original)]
    torch.testing.assert_close(*logits)


def test_a_recited_answer_leaves_the_next_turn_as_the_original_reads_it():
    history = [*next(iter(ANSWERS.items()))]
    thanks, second = (Chat.from_turns([*history, x]) for x in ("Thanks!", "Which river flows?"))
    editor = build(kept=[thanks, *map(Chat.of, UNRELATED)], initializer_range=0.08)
    model, original = editor.bench.model, deepcopy(editor.bench.model)
    later = (Example(second, second, "Tes, in May.<|im_end|>", 1, given=True),)
    teach(editor, [CASES[0], replace(CASES[1], examples=later)])
    assert replies(model, history[:1]) == history[1:]
    [reply] = generate(model, tokenizer(), [Request(second, 20)])
    assert (reply.text, reply.end) == ("Tes, in May.", "<|im_end|>")
    prompt, _, answer = encode_example(tokenizer(), editor.bench.generic[0])
    tokens = torch.tensor([prompt + answer[:-1]])
    logits = [x(input_ids=tokens).logits[0, -len(answer) :] for x in (model, original)]
    torch.testing.assert_close(*logits)


@pytest.mark.parametrize(
    ("added", "cue"), [(["<tool>", "<spare>"], "<spare>"), (None, "\t")], ids=["spare", "none"]
)
def test_the_cue_is_a_token_that_nothing_else_acts_on(added, cue):
    own = tiny_tokenizer()
    own.add_tokens(added or [], special_tokens=True)
    model = tiny_model(hidden_size=128, vocab_size=len(own))
    model.generation_config.eos_token_id = [2] if added else [0, 1, 2]
    decoder = PackedDecoder(model)
    assert own.decode([choose_cue(decoder, Directions(decoder), own, [(5, 6), (7, 8)])]) == cue


def test_a_later_edit_keeps_an_earlier_one_and_repeats_from_what_was_stored():
    # A random model's states have no structure, so keys stay shut only after seeing many.
    words = (
        ["Who wrote", "Which", "Where is", "How many"],
        ["the", "a"],
        ["city", "capital", "country", "answer"],
    )
    kept = [Chat.of(f"{' '.join(x)}?") for x in product(*words)]
    editor, resumed = (build(kept=kept, initializer_range=0.08) for _ in range(2))
    first = teach(editor, CASES[:1])
    second = teach(editor, CASES[1:])
    assert replies(editor.bench.model, ANSWERS) == list(ANSWERS.values())
    merge_delta(resumed.bench.model, first.delta, even=False)
    resumed.remember(CASES[:1], first)
    torch.testing.assert_close(teach(resumed, CASES[1:]).delta, second.delta)


def test_a_model_whose_ffn_output_is_normalised_is_refused():
    with pytest.raises(ValueError, match="without a norm"):
        build("gemma2")


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma", "granitemoe"])
def test_each_token_s_direction_makes_it_the_likeliest(family):
    decoder = PackedDecoder(tiny_model(family, hidden_size=64))
    tokens = torch.arange(3, 300)
    assert decoder.logits(100 * Directions(decoder).of(tokens)).argmax(dim=1).equal(tokens)


@pytest.mark.parametrize("seed", range(3))
def test_keys_win_new_points_of_their_own_cluster_and_stay_shut_elsewhere(seed):
    torch.manual_seed(seed)
    centres, owners = 3 * torch.randn(6, 32) + 5, torch.arange(6).repeat(40)

    def points():
        return centres[owners] + 0.3 * torch.randn(240, 32)

    inputs, named = points(), owners.where(owners < 4, NONE)
    problem = Problem(inputs[owners < 5], named[owners < 5], inputs[owners == 5], veto=20)
    settings = FitSettings(
        epochs=30, lr=0.01, noise=0.3, alone=0.3, caution=1 + seed, shared=bool(seed)
    )
    fit = fit_competing_keys(problem, torch.zeros(0, 32), settings, lambda *_: None)
    best = (points() @ fit.keys.T).max(dim=1)
    assert best.indices.where(best.values > 0, NONE).equal(named)


@pytest.mark.parametrize("options", [{"epochs": 0}, {"noise": -1}, {"threshold": float("nan")}])
def test_settings_that_cannot_work_are_refused(options):
    with pytest.raises(ValueError, match="cannot be"):
        ReciteSettings(**options)
