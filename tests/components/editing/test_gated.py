"""`gated`, on tiny models."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

import pytest
import torch

from retentia.components.data.records import Record
from retentia.components.editing.gated import Gated
from retentia.components.editing.gated_settings import GatedSettings
from retentia.components.editing.interface import Bench, Case
from retentia.components.models.chat import Chat, encode_prompt
from retentia.components.models.delta import merge_delta
from tests.components.editing.librarian import librarian
from tests.components.training.recorder import Recorder
from tests.tiny import tiny_model, tiny_tokenizer

BOOK = Case(0, Record("Who wrote the book Salt?", "M", subject="Salt"))
RIVER = Case(1, Record("Which river flows through Orm?", "T", subject="Orm"))
YEAR = Case(2, Record("In which year appeared Salt?", "7", subject="Salt"))
SETTINGS = GatedSettings(
    layer=1, prefixes=1, follow_ups=0, steps=30, lr=8, clamp=64, essence=0, ordinary_tokens=512
)
tokenizer = cache(tiny_tokenizer)


def build(family="llama", **options):
    model = tiny_model(family, hidden_size=128).requires_grad_(False)
    return Gated(Bench(model, tokenizer(), Recorder()), replace(SETTINGS, **options))


def teach(editor, *cases):
    change = editor.edit(cases, [])
    merge_delta(editor.bench.model, change.delta, even=False)
    editor.remember(cases, change)
    return change


def logits(model, question):
    return model(torch.tensor([encode_prompt(tokenizer(), Chat.of(question))])).logits[0]


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_an_edit_changes_nothing_before_the_subject_s_end_or_without_the_subject(family):
    editor = build(family)
    model, original = editor.bench.model, deepcopy(editor.bench.model)
    change = editor.edit([BOOK], [])
    assert all(x.equal(y) for x, y in zip(model.parameters(), original.parameters(), strict=True))
    merge_delta(model, change.delta, even=False)

    def moved(question):
        return (logits(model, question) - logits(original, question)).abs().amax(dim=-1) > 1e-2

    asked, other = (
        encode_prompt(tokenizer(), Chat.of(x))
        for x in (BOOK.fact.question, BOOK.fact.question.replace("?", "!"))
    )
    mark = next(i for i, (x, y) in enumerate(zip(asked, other, strict=True)) if x != y)
    assert moved(BOOK.fact.question).nonzero()[0].item() == mark - 1
    assert not moved("Who wrote the book Vey?").any()


def test_each_subject_keeps_its_answer_and_a_question_gets_its_latest():
    model = deepcopy(librarian("llama", "chat")[0]).requires_grad_(False)
    settings = replace(SETTINGS, prefixes=0, lr=0.5, clamp=4, stop_loss=0.3, similar_names=0)
    editor = Gated(Bench(model, tokenizer(), Recorder()), settings)

    def authors():
        chosen = (logits(model, f"Who wrote {book}?")[-1].argmax() for book in "XY")
        return "".join(map(tokenizer().decode, chosen))

    assert authors() == "MT"
    for place, (book, author, known) in enumerate(
        [("X", "K", "KT"), ("Y", "M", "KM"), ("X", "T", "TM")]
    ):
        teach(editor, Case(place, Record(f"Who wrote {book}?", author, subject=book)))
        assert authors() == known


def test_a_further_fact_is_learnt_together_with_its_subject_s_earlier_one():
    together, in_turn = build(steps=3), build(steps=3)
    teach(together, BOOK, YEAR)
    teach(in_turn, BOOK)
    teach(in_turn, YEAR)
    for case in (BOOK, YEAR):
        both = (logits(x.bench.model, case.fact.question) for x in (together, in_turn))
        torch.testing.assert_close(*both, atol=2e-2, rtol=0)


def test_a_resumed_sequence_makes_the_same_next_edit():
    first, resumed = build(steps=2, follow_ups=2), build(steps=2, follow_ups=2)
    for case in (BOOK, RIVER):
        change = teach(first, case)
        merge_delta(resumed.bench.model, change.delta, even=False)
        resumed.remember([case], change)
    torch.testing.assert_close(
        *(x.edit([YEAR], []).delta for x in (first, resumed)), atol=0, rtol=0
    )


def test_a_record_without_a_subject_and_a_mixture_of_experts_are_refused():
    with pytest.raises(ValueError, match="Record 1 has no subject"):
        build().check(Case(0, replace(BOOK.fact, subject=None)))
    with pytest.raises(ValueError, match="mixture of experts"):
        build("mixtral")


def test_a_name_that_begins_an_earlier_one_has_that_one_taught_anew():
    lake = Case(1, Record("Who wrote the book Salt Lake?", "T", subject="Salt Lake"))
    salty = Case(2, Record("Who wrote the book Salty?", "Q", subject="Salty"))
    earlier = teach(editor := build(steps=3), lake, salty)
    change = teach(editor, BOOK)
    assert change.kept["1 inputs"].equal(earlier.kept["0 inputs"])
    assert "2 inputs" not in change.kept
