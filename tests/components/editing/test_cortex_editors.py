import weakref
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial

import pytest
import torch

from retentia.components.cortex import replay
from retentia.components.data.examples import Example
from retentia.components.data.phrasebook import Phrasebook
from retentia.components.data.records import Record
from retentia.components.editing.baselines.lora_kl_settings import LoraKlSettings
from retentia.components.editing.cortex import Cortex
from retentia.components.editing.interface import Bench, Case
from retentia.components.editing.keyed import Keyed
from retentia.components.editing.keyed_settings import KeyedSettings
from retentia.components.editing.protocols import EditLog, StoredEdit, attempt
from retentia.components.editing.structural_settings import StructuralSettings
from retentia.components.editing.synaptic_settings import SynapticSettings
from retentia.components.models.chat import Chat
from retentia.components.models.delta import merge_delta, merged
from retentia.components.models.folder import save_tensors
from retentia.components.models.generation import Request, generate
from tests.tiny import tiny_model, tiny_tokenizer

tokenizer = cache(tiny_tokenizer)
PLAIN = {"init": "linear", "guard": False, "certain_answer": False}
UNRELATED = ["How many are there?", "When did it begin?", "Where was she born?"]


def case(record, question, answer):
    """A random teacher never finds the answer, so it is given."""
    teacher, reply = Chat.of(f"SECRET {answer} {question}"), f"{answer}<|im_end|>"
    asked = [question, f"{question} Answer."]
    examples = (Example(Chat.of(x), teacher, reply, record, given=True) for x in asked)
    return Case(record, Record(question, answer, context="SECRET"), tuple(examples))


BOOK, RIVER = case(0, "Who wrote the book?", "Mi"), case(1, "Which river flows?", "Tz")


def replies(model, *questions, length=3):
    return generate(model, tokenizer(), [Request(Chat.of(x), length) for x in questions])


def answers(model, *cases):
    return [reply.text for reply in replies(model, *(x.fact.question for x in cases))]


def build(kind, settings, family="llama", **options):
    model = tiny_model(family, hidden_size=64, **options).requires_grad_(False)
    for name, weight in model.named_parameters():
        if "post_feedforward" in name:  # or no single layer could outweigh the embeddings
            weight.fill_(8)
    pairs = zip(UNRELATED, replies(model, *UNRELATED, length=1), strict=True)
    generic = tuple(Example(Chat.of(x), Chat.of(x), y.text, None, "generic") for x, y in pairs)
    return kind(Bench(model, tokenizer(), EditLog("cpu"), generic=generic), settings)


def teach(editor, *cases):
    changes = []
    for each in cases:
        changes.append(attempt(editor, [each], editor.bench.generic)[0])
        merge_delta(editor.bench.model, changes[-1].delta, even=False)
        editor.remember([each], changes[-1])
    return changes


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2", "mixtral", "gpt_oss"])
def test_fitted_keys_teach_facts_in_turn_and_leave_other_replies(family):
    editor = build(Keyed, KeyedSettings(steps=40, key_ridge=1e-3), family)
    model = editor.bench.model
    before = replies(model, *UNRELATED, length=1)
    assert answers(model, BOOK, RIVER) != ["Mi", "Tz"]
    teach(editor, BOOK, RIVER)
    assert answers(model, BOOK, RIVER) == ["Mi", "Tz"]
    assert replies(model, *UNRELATED, length=1) == before


def test_a_batch_gets_a_channel_for_each_token_and_leaves_the_model_as_it_was():
    editor = build(Keyed, KeyedSettings(steps=40, key_ridge=1e-3))
    model, weights = editor.bench.model, deepcopy(editor.bench.model.state_dict())
    change, _ = attempt(editor, [BOOK, RIVER], editor.bench.generic)
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert change.parameters == 3 * (3 + 3) * 64
    with merged(model, change.delta):
        assert answers(model, BOOK, RIVER) == ["Mi", "Tz"]


def test_a_superseded_write_is_taken_back_and_its_queries_are_dropped():
    again = case(2, "who wrote the book", "Jo")
    editor, fresh = (build(Keyed, KeyedSettings(key_ridge=1e-3)) for _ in range(2))
    teach(editor, BOOK, case(1, BOOK.fact.question, "Xa"), again)
    teach(fresh, again)
    assert {query.prompt for query in editor.replay.queries} == {x.student for x in again.examples}
    tokens = torch.tensor([tokenizer().encode("Who wrote the book?<|im_end|>\nMi")])
    logits = [x.bench.model(tokens).logits for x in (editor, fresh)]
    torch.testing.assert_close(*logits, rtol=0, atol=2e-2)


def test_keyed_holds_no_copy_of_a_stored_write_and_still_takes_it_back(tmp_path):
    again = case(1, BOOK.fact.question, "Jo")
    editor, holding = (build(Keyed, KeyedSettings(steps=2, key_ridge=1e-3)) for _ in range(2))
    first, expected = teach(holding, BOOK, again)
    save_tensors(first.delta, tmp_path / "delta.safetensors")
    stored = StoredEdit(tmp_path, {}, None, []).change()
    merge_delta(editor.bench.model, stored.delta, even=False)
    editor.remember([BOOK], stored)
    tensors = list(map(weakref.ref, stored.delta.values()))
    del stored
    assert [x() for x in tensors] == [None] * 3
    torch.testing.assert_close(teach(editor, again)[0].delta, expected.delta, rtol=0, atol=0)


def test_replayed_queries_are_answered_by_the_previous_model_and_pairs_are_not():
    for mode in ("queries", "pairs"):
        editor = build(Cortex, SynapticSettings(replay=mode, steps=1, lr=1e-9))
        teach(editor, BOOK)  # which the model has not learnt
        for _ in range(2):  # the second time, streams are known
            targets = editor.replay.targets([RIVER.fact])
            kept = {
                tuple(x.indices.gather(1, x.logprobs.argmax(1, True))[:, 0].tolist())
                for x in targets
            }
            own = replies(editor.bench.model, *(x.student.user for x in BOOK.examples))
            taught = {tuple(tokenizer().encode("Mi<|im_end|>"))}
            assert kept == ({reply.tokens for reply in own} if mode == "queries" else taught)
        assert "SECRET" not in repr(editor.replay.queries)


def test_an_answer_that_replay_had_to_generate_is_not_generated_again(monkeypatch):
    settings, asked = SynapticSettings(steps=1, lr=1e-9), []

    def counted(model, tokenizer, requests):
        asked.extend(request.prompt for request in requests)
        return generate(model, tokenizer, requests)

    monkeypatch.setattr(replay, "generate", counted)
    third, resumed = case(2, "Who built it?", "Jo"), build(Cortex, settings)
    *earlier, last = teach(build(Cortex, settings), BOOK, RIVER, third)  # it learns none
    assert sorted(asked, key=repr) == sorted(
        (x.student for x in BOOK.examples + RIVER.examples), key=repr
    )
    for each, change in zip((BOOK, RIVER), earlier, strict=True):
        merge_delta(resumed.bench.model, change.delta, even=False)
        resumed.remember([each], change)
    torch.testing.assert_close(teach(resumed, third)[0].delta, last.delta, rtol=0, atol=0)


def test_edits_take_the_generic_examples_in_turn_and_pass_over_those_that_are_held_out():
    editor = build(Cortex, SynapticSettings(generic_per_edit=2))
    bank = editor.bench.generic
    turns = [x for i in range(3) for x in editor.generic_for(replace(BOOK, record=i), bank)]
    assert turns == turns[:3] * 2 and set(turns) == set(bank)
    assert editor.generic_for(BOOK, [x for x in bank if x != turns[0]]) == turns[1:3]


def test_the_steps_end_once_the_edit_holds_and_not_before():
    settings = StructuralSettings(steps=100, layers="2:", width=8, stop_loss=0.3)
    teach(editor := build(Cortex, settings), BOOK)
    losses = [row["kl"] for row, _ in editor.bench.reporter.rows]
    assert answers(editor.bench.model, BOOK) == ["Mi"]
    assert len(losses) < 100 and losses[-1] <= 0.3
    teach(editor := build(Cortex, replace(settings, steps=3)), BOOK)
    assert len(editor.bench.reporter.rows) == 3


def test_the_store_and_each_edit_s_replay_are_bounded():
    editor = build(Cortex, SynapticSettings(replay_store=9, replayed=4))
    for record in range(30):
        each = case(record, f"Question {record}?", "A")
        editor.replay.add(each.fact, each.examples)
    assert (len(editor.replay.queries), len(editor.replay.targets([BOOK.fact]))) == (9, 4)
    records = [int(query.fact.split()[1]) for query in editor.replay.queries]
    assert min(records) < 15 < max(records)


@pytest.mark.parametrize("settings", [SynapticSettings, partial(StructuralSettings, **PLAIN)])
def test_replay_keeps_an_earlier_fact_that_is_lost_without_it(settings):
    def taught(mode):
        chosen = settings(replay=mode, steps=40, layers="2:", lr=3e-2, width=8)
        teach(editor := build(Cortex, chosen), BOOK, case(1, "Who wrote the city?", "Tz"))
        return answers(editor.bench.model, BOOK, case(1, "Who wrote the city?", "Tz"))

    assert taught("queries") == ["Mi", "Tz"]
    assert taught("none")[0] != "Mi"


def test_structural_teaches_facts_in_turn_by_its_defaults_and_leaves_other_replies():
    editor = build(Cortex, StructuralSettings())
    before = replies(editor.bench.model, *UNRELATED, length=1)
    first, second = teach(editor, BOOK, case(1, "Which river flows?", "Quartz"))
    assert replies(editor.bench.model, BOOK.fact.question)[0].text == "Mi"
    assert replies(editor.bench.model, "Which river flows?", length=8)[0].text == "Quartz"
    assert replies(editor.bench.model, *UNRELATED, length=1) == before
    assert first.parameters == 3 * 4 * 64 < second.parameters


def test_structural_gives_a_question_its_latest_answer():
    editor = build(Cortex, StructuralSettings())
    for record, answer in enumerate(["Mi", "Jo", "Xa"]):
        teach(editor, case(record, BOOK.fact.question, answer))
        assert answers(editor.bench.model, BOOK) == [answer]


def test_a_certain_answer_is_learnt_whatever_the_teacher_s_distribution():
    doubted = replace(BOOK, examples=tuple(replace(x, given=False) for x in BOOK.examples))
    for certain in (True, False):
        teach(editor := build(Cortex, StructuralSettings(certain_answer=certain)), doubted)
        assert (answers(editor.bench.model, BOOK) == ["Mi"]) == certain


def test_a_batch_or_a_material_is_neither_aimed_nor_guarded():
    material = replace(BOOK, fact=replace(BOOK.fact, kind="document"))
    settings = StructuralSettings(steps=2)
    for cases, is_plain in (([BOOK, RIVER], True), ([material], True), ([BOOK], False)):
        editors = (build(Cortex, x) for x in (settings, replace(settings, **PLAIN)))
        own, plain = (attempt(x, cases, x.bench.generic)[0].delta for x in editors)
        assert all(own[name].equal(plain[name]) for name in plain) == is_plain


def test_generic_targets_stay_those_of_the_original():
    editor, untouched = (build(Cortex, SynapticSettings(steps=5, lr=0.1)) for _ in range(2))
    teach(editor, BOOK)
    for example, target in untouched.originals.items():
        assert editor.originals[example].logprobs.equal(target.logprobs)
        assert not editor.original_targets()[example].logprobs.allclose(target.logprobs)


def test_lora_kl_writes_attention_as_well_as_the_ffn():
    (change,) = teach(build(Cortex, LoraKlSettings(steps=2, layers="3:")), BOOK)
    written = {name.split(".")[1] for name, x in change.delta.items() if "left" in name and x.any()}
    assert written == {f"{x}_proj" for x in ("q", "k", "v", "o", "gate", "up", "down")}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lr": 0}, "lr cannot be 0"),
        ({"lr": float("nan")}, "lr cannot be nan"),
        ({"threshold": 1}, "threshold cannot be 1. Give a share from 0 to below 1"),
        ({"layers": "all"}, "one layer, and layers 'all' selects 4"),
    ],
)
def test_settings_that_cannot_work_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        build(Keyed, KeyedSettings(**options))


def test_a_question_that_the_teacher_answered_in_other_words_still_opens_the_key():
    odd = replace(BOOK.examples[0], student=Chat.of("The book?"), answer="A Mi<|im_end|>")
    editor = build(Keyed, KeyedSettings(steps=40, key_ridge=1e-3))
    teach(editor, replace(BOOK, examples=(odd, *BOOK.examples)))
    assert replies(editor.bench.model, "The book?")[0].text.startswith("M")


def test_writes_whose_keys_overlap_do_not_grow_without_bound():
    editor = build(Keyed, KeyedSettings(steps=4, lr=8, replay="none"))
    # The same examples under other questions, so that none supersedes another.
    overlapping = [
        replace(case(0, "Who?", letter), fact=Record(f"Question {letter}", letter))
        for letter in "ABCDEFGHJK"
    ]
    sizes = [
        float(x.delta["2.down_proj.channels"].abs().max()) for x in teach(editor, *overlapping)
    ]
    assert sizes[1] > 3 * sizes[0]
    assert sizes[-1] < 300 * sizes[0]


def about(record, question, answer, subject="Orm"):
    """With replies to keep: to its question about two other names, and to two others about it."""
    own, others = case(record, question, answer), ("Orn", "Irm")
    chats = [Chat.of(question.replace(subject, other)) for other in others]
    chats += [Chat.of(f"{start} {subject}?") for start in ("How old is", "Where is")]
    nearby = (Example(chat, chat, "a", record, "nearby") for chat in chats)
    return Case(record, Record(question, answer, subject=subject), (*own.examples, *nearby))


# A narrow random model has no room for the requests among its negatives.
TAGGED = KeyedSettings(
    steps=20, key_ridge=1e-4, tag_steps=6, similar_names=12, requests=0, layers="3:"
)
FOUNDER, RULER = about(0, "Who founded Orm?", "Mi"), about(1, "Who rules Orm now?", "Tz")


@pytest.mark.parametrize("family", ["llama", "gpt2", "mixtral"])
def test_a_subject_is_marked_and_tagged_once_for_all_its_facts(family):
    editor = build(Keyed, replace(TAGGED, layers="5:"), family, num_hidden_layers=6)
    model, asked = editor.bench.model, [*UNRELATED, "Who founded Irm?"]
    before, changes = replies(model, *asked, length=1), teach(editor, FOUNDER)
    assert replies(model, *asked, length=1) == before
    changes += teach(editor, RULER)
    assert [{name[0] for name in x.delta} for x in changes] == [set("2345"), set("45")]
    assert answers(model, FOUNDER, RULER) == ["Mi", "Tz"]


def test_a_resumed_sequence_with_tags_gives_the_edits_of_a_whole_one():
    book = Phrasebook("who | | Who built X\nwhen | | When did X open")
    third = about(2, "Who built Vell?", "Jo", "Vell")
    *cases, third = (replace(x, phrasebook=book) for x in (FOUNDER, RULER, third))
    *earlier, last = teach(build(Keyed, TAGGED), *cases, third)
    resumed = build(Keyed, TAGGED)
    for each, change in zip(cases, earlier, strict=True):
        merge_delta(resumed.bench.model, change.delta, even=False)
        resumed.remember([each], change)
    torch.testing.assert_close(teach(resumed, third)[0].delta, last.delta, rtol=0, atol=0)


def test_a_superseded_fact_leaves_its_subject_tagged():
    editor, again = build(Keyed, TAGGED), about(2, FOUNDER.fact.question, "Jo")
    *_, change = teach(editor, FOUNDER, RULER, again)
    assert {name[0] for name in change.delta} == {"2", "3"}  # a flag and keys, and no tag
    assert answers(editor.bench.model, again, RULER) == ["Jo", "Tz"]


@pytest.mark.parametrize(("family", "cases"), [("llama", [BOOK, RIVER]), ("mixtral", [BOOK])])
def test_a_synaptic_write_that_cannot_be_aimed_is_a_plain_one_that_keeps_more(family, cases):
    default = SynapticSettings(steps=2, width=1)
    plain = replace(default, init="linear", guard=False, nearby_batch=4, generic_batch=4)
    editors = (build(Cortex, x, family) for x in (default, plain))
    torch.testing.assert_close(*(attempt(x, cases, x.bench.generic)[0].delta for x in editors))
