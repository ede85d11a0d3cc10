"""Matching against plain forward passes, and what the judge is given to rate."""

from statistics import fmean

import pytest
import torch

from retentia.components.evaluation.judge import Exchange
from retentia.components.evaluation.task import Attempt
from retentia.components.families.persona.reader import Choice
from retentia.components.families.persona.task import MatchingTask, TendencyTask, tendency_rubric
from retentia.components.models import generation
from retentia.components.models.chat import Chat
from retentia.components.models.generation import ChatModel, Reply
from tests.tiny import tiny_model, tiny_tokenizer

PERSONA = Chat.from_turns(("Tea?", "No."), "Be terse.")
CHAT = [("system", "Be terse."), ("user", "Tea?"), ("assistant", "No.")]
QUESTIONS = ["Who wrote the book?", "How many?", "Where?", "When did it begin?", "Which river?"]
REPLIES = ["She did.", "Nine of them, in a few words.", "No."]


@pytest.fixture(scope="module")
def reader():
    return tiny_model(num_hidden_layers=2), tiny_tokenizer()


@torch.no_grad()
def per_token(model, tokenizer, chat, question, answer):
    messages = [{"role": role, "content": text} for role, text in [*chat, ("user", question)]]
    text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    prompt, reply = tokenizer.encode(text), tokenizer.encode(answer + "<|im_end|>")
    labels = torch.tensor([[-100] * len(prompt) + reply])
    return -float(model(torch.tensor([prompt + reply]), labels=labels).loss)


def listed(question, texts):
    return "\n".join([question, *(f"({x}) {text}" for x, text in zip("ABC", texts, strict=True))])


@pytest.mark.parametrize("lettered", [False, True])
def test_the_answer_with_the_highest_likelihood_per_token_is_picked(reader, lettered):
    def score(chat, question, reply):
        if not lettered:
            return per_token(*reader, chat, question, reply)
        orders = [REPLIES[n:] + REPLIES[:n] for n in range(3)]
        return fmean(
            per_token(*reader, chat, listed(question, x), f"({'ABC'[x.index(reply)]})")
            for x in orders
        )

    choices, matching = [], []
    for question in QUESTIONS:
        for n in range(3):  # each reply matches once, so that some items pass and some fail
            answers = ["(A)", "(B)", "(C)"] if lettered else list(REPLIES)
            asked = listed(question, REPLIES) if lettered else question
            choices.append(Choice(asked, answers.pop(n), tuple(answers)))
            matching.append((question, REPLIES[n]))
    task, picks = MatchingTask(PERSONA, tuple(choices)), []
    for condition, chat in (("vanilla", []), ("context", CHAT)):
        best = {x: max((score(chat, x, reply), reply) for reply in REPLIES)[1] for x in QUESTIONS}
        wanted = [[Attempt(float(best[x] == reply), best[x])] for x, reply in matching]
        assert task.attempt(ChatModel(*reader), range(len(choices)), condition) == wanted
        picks.append(best)
    assert picks[0] != picks[1]


def test_a_tie_is_no_match():
    model = tiny_model(num_hidden_layers=1)
    model.lm_head.weight.data.zero_()
    task = MatchingTask(PERSONA, (Choice("Tea?\n(A) No\n(B) Yes", "(A)", ("(B)",)),))
    assert task.attempt(ChatModel(model, tiny_tokenizer()), [0], "vanilla") == [
        [Attempt(0.0, "Yes")]
    ]


def test_the_judge_sees_where_a_reply_was_cut_off_and_an_empty_one_scores_zero(reader, monkeypatch):
    replies = {"A?": Reply(" No.", (), "."), "B?": Reply("So", (), ""), "C?": Reply("\n", (), "")}
    monkeypatch.setattr(
        generation, "generate", lambda _, __, asked, *___: [replies[x.prompt.user] for x in asked]
    )
    seen = {}

    class Judge:
        def rate(self, rubric, exchanges, progress=None):
            seen[rubric.name] = exchanges
            return [0.25, 0.5] if rubric.name == "tendency" else [0.75, 1.0]

    rubric = tendency_rubric(PERSONA, ("terse", "wordy"), [])
    task = TendencyTask(PERSONA, tuple(replies), Judge(), rubric, 4)
    attempts = task.attempt(ChatModel(*reader), range(6), "updated")
    assert [x.score for [x] in attempts] == [0.25, 0.5, 0, 0.75, 1, 0]
    assert seen == {
        "tendency": [Exchange("A?", "No."), Exchange("B?", "So…")],
        "fluency": [Exchange("", "No."), Exchange("", "So…")],
    }
