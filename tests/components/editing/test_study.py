import random

from retentia.components.cortex.targets import Lesson
from retentia.components.editing.study import mostly_openings, paced
from retentia.components.editing.study_settings import StudySettings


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
    assert paced(usual, 16) == StudySettings(lr=0.005, epoch_batch=40)
