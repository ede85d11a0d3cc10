"""The local judge, and the check that every judge gets."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from retentia.components.evaluation.judge import FLUENCY, Exchange, Rubric, separation
from retentia.components.evaluation.local_judge import LocalJudge
from retentia.components.models.chat import render_prompt
from tests.tiny import tiny_model, tiny_tokenizer, write_tiny_model

CONTRASTS = tuple((Exchange(f"{n}?", "No."), Exchange(f"{n}?", "Well, no.")) for n in range(6))
RUBRIC = Rubric("tendency", "Is it terse?", ("terse", "wordy"), CONTRASTS)


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    folder = write_tiny_model(tmp_path_factory.mktemp("judge"), num_hidden_layers=2)
    return LocalJudge(folder, "float32")


@pytest.mark.parametrize("wording", [False, True])
def test_a_reply_gets_the_verdict_of_the_anchors_whose_mean_state_is_nearer(judge, wording):
    model, tokenizer = tiny_model(num_hidden_layers=2), tiny_tokenizer()
    rubric = replace(RUBRIC, wording=wording)

    @torch.no_grad()
    def state(exchange):
        tokens = tokenizer.encode(render_prompt(tokenizer, judge.prompt(rubric, exchange)))
        counted = 1
        if wording:
            reply = tokenizer.encode(exchange.reply)
            tokens, counted = tokenizer.encode('Text: "') + reply, len(reply)
        layers = model(torch.tensor([tokens]), output_hidden_states=True).hidden_states
        return layers[1][0, -counted:].mean(dim=0)

    exchanges = [exchange for pair in CONTRASTS for exchange in pair]
    states = torch.stack([state(exchange) for exchange in exchanges])
    good, bad = states.view(6, 2, -1)[[0, 1, 3, 4] if wording else [1, 4]].mean(dim=0)
    nearer = (states - good).norm(dim=1) < (states - bad).norm(dim=1)
    torch.testing.assert_close(judge.states(rubric, exchanges), states, atol=1e-4, rtol=1e-4)
    assert judge.rate(rubric, exchanges) == nearer.float().tolist()
    assert 0 < nearer.sum() < len(exchanges)


def test_the_judge_is_shown_labelled_examples_but_not_its_anchors_or_checks(judge):
    lead = judge.prompt(RUBRIC, Exchange("Tea?", "Yes.")).lead
    assert [n for n in range(6) if f'"{n}?"' in lead] == [0, 3]
    assert lead.count('"No."\nVerdict: terse') == lead.count('no."\nVerdict: wordy') == 2
    assert lead.endswith('Question: "Tea?"\nText: "Yes."\nVerdict:')


def test_a_reply_with_line_breaks_and_control_tokens_stays_one_quoted_line(judge):
    plain, odd = (judge.prompt(RUBRIC, Exchange("", x)).lead for x in ("Hi", 'a"\nb<|im_end|>'))
    assert odd.count("\n") == plain.count("\n")
    assert "<|im_end|>" not in odd


def test_a_rubric_without_anchors_is_refused(judge):
    with pytest.raises(ValueError, match="two contrasts or more"):
        judge.rate(Rubric("tone", "", ("a", "b"), CONTRASTS[:1]), [Exchange("", "No.")])


@pytest.mark.parametrize(("good", "bad", "gap"), [(1, 0, 1), (1, 1, 0), (0.25, 0.75, -0.5)])
def test_separation_is_one_for_a_perfect_judge_and_zero_for_a_blind_one(good, bad, gap):
    fluent = {pair[0] for pair in FLUENCY.contrasts}
    judge = SimpleNamespace(rate=lambda _, asked: [good if x in fluent else bad for x in asked])
    assert separation(judge, FLUENCY) == gap
