import random
from dataclasses import replace

import pytest
import torch

from retentia.components.cortex.targets import Lesson, compute_targets
from retentia.components.cortex.writes.shut import ShutWrite
from retentia.components.editing.study import first_token, mostly_openings, paced
from retentia.components.editing.study_settings import StudySettings
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.delta import merged
from retentia.components.models.layout import find_layout
from tests.tiny import tiny_model


def lesson(prompt, answer, kind="fact", given=True):
    tokens = (*prompt, *answer[:-1])
    positions = tuple(range(len(prompt) - 1, len(tokens)))
    return Lesson(
        tokens, tokens, positions, positions, 0, kind, tuple(answer[0 if given else -1 :])
    )


def test_an_opening_is_a_lesson_that_goes_just_past_every_other_answer():
    draws = random.Random(0)
    for _ in range(50):
        answers = {(*draws.choices([1, 2], k=draws.randint(1, 9)), 0) for _ in range(6)}
        asked = [((7, number), answer) for answer in answers for number in range(5)]
        cut = mostly_openings([lesson(*x) for x in asked], readings=2, tokens=1)
        for answer in answers:
            others = answers - {answer}
            alone = next(n for n in range(1, 11) if all(x[:n] != answer[:n] for x in others))
            own = [(x, prompt) for x, (prompt, y) in zip(cut, asked, strict=True) if y == answer]
            assert sorted(len(x.given) for x, _ in own) == [alone] * 3 + [len(answer)] * 2
            assert all(x == lesson(prompt, answer[: len(x.given)]) for x, prompt in own)


def test_what_a_teacher_gives_or_is_to_be_kept_stays_whole():
    lessons = [
        lesson((7, n), (1, 2, 3, 4), *x) for x in (("fact", False), ("generic",)) for n in (1, 2)
    ]
    assert mostly_openings(lessons, readings=1, tokens=1) == lessons


def test_only_a_long_rehearsal_takes_larger_and_gentler_steps():
    usual = StudySettings(lr=0.01, epoch_batch=10)
    assert paced(usual, 0.2) == usual
    longer = paced(usual, 16)
    assert replace(longer, threshold=usual.threshold) == StudySettings(lr=0.005, epoch_batch=40)
    assert longer.threshold - usual.threshold == pytest.approx(4.16, abs=0.01)


def test_a_kept_reply_cut_to_its_first_token_has_the_target_of_that_token():
    decoder, settings = PackedDecoder(tiny_model()), StudySettings(layers="2:", alpha=1.0)
    whole, short = (lesson((7, 8, 9), x, "generic", False) for x in ((1, 2, 3, 4), (1,)))
    whole, short = replace(whole, given=()), replace(short, given=())
    found = compute_targets(decoder, [whole, short], settings)
    cut = first_token(found[whole])
    assert cut.lesson == short
    for name in ("indices", "logprobs", "states", "entry"):
        torch.testing.assert_close(getattr(cut, name), getattr(found[short], name))


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_the_write_starts_shut_on_unseen_text_of_the_usual_kind_and_merges_so(family):
    torch.manual_seed(0)
    model = tiny_model(family)
    ffn, (shared, apart) = find_layout(model).ffns[0], torch.randn(2, 32)
    own, usual = (torch.randn(2, 500, 32) + 3 * shared + x * apart for x in (1, -1))
    write = ShutWrite(ffn, StudySettings(width=8))
    write.whiten(usual[0])
    write.shut(own[0], usual[0])
    torch.nn.init.normal_(write.down)
    loud, quiet = (write.loudness(ffn, x[1]).sqrt().median() for x in (own, usual))  # with noise
    assert quiet < loud / 100

    with torch.no_grad():
        expected = write(ffn, own[1])
    with merged(model, {f"0.{name}": x.detach() for name, x in write.delta().items()}):
        torch.testing.assert_close(ffn(own[1]), expected, rtol=1e-4, atol=1e-4)
