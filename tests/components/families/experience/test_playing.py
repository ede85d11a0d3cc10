from dataclasses import dataclass

import pytest

from retentia.components.families.experience.interface import Feedback
from retentia.components.families.experience.reader import Experience, Step, Trajectory
from retentia.components.families.experience.rehearsal import OMITTED, Prompter, rehearse_steps
from retentia.components.families.experience.task import play
from retentia.components.models.chat import Chat, encode_prompt
from tests.tiny import tiny_tokenizer

TOKENIZER = tiny_tokenizer()
FIRST = Trajectory("Eat.", (Step("take pie", "Taken."), Step("eat pie", "Yum.")), True)
SECOND = Trajectory("Wait.", (Step("wait", "Done."),), True)
EXPERIENCE = Experience("game", "Play.", (FIRST, SECOND), 1, ())


@dataclass
class Countdown:
    left: int
    wins: bool = True
    opening: str = "Count."

    def step(self, action):
        self.left -= 1
        return Feedback(str(self.left), not self.left, self.wins and not self.left)


def test_episodes_take_turns_together_and_leave_when_they_end():
    batches = []

    def agent(histories):
        batches.append(len(histories))
        return ["go"] * len(histories)

    played = play([Countdown(2), Countdown(1, wins=False), Countdown(9), Countdown(3)], agent, 3)
    assert batches == [4, 3, 2]
    assert [x.success for x in played] == [True, False, False, True]
    assert played[2].text == "Count.\n> go\n8\n> go\n7\n> go\n6"


def test_a_thought_takes_a_turn_and_does_not_reach_the_environment():
    [played] = play([Countdown(1)], lambda _: ["think: hm"], 2)
    assert played == Trajectory("Count.", (Step("think: hm", "OK."),) * 2)


def test_each_step_is_an_example_whose_teacher_alone_sees_the_shown_trajectories():
    examples = list(rehearse_steps(Prompter(TOKENIZER, EXPERIENCE, None), given=False))
    assert [(x.record, x.student, x.answer) for x in examples] == [
        (0, Chat.of("Play.", lead="Eat.\n>"), " take pie\n"),
        (0, Chat.of("Play.", lead="Eat.\n> take pie\nTaken.\n>"), " eat pie\n"),
        (1, Chat.of("Play.", lead="Wait.\n>"), " wait\n"),
    ]
    assert examples[2].teacher.lead == "Eat.\n> take pie\nTaken.\n> eat pie\nYum.\n\nWait.\n>"


@pytest.mark.parametrize("window", range(130, 330, 19))
def test_a_long_history_keeps_its_opening_and_the_latest_steps_that_fit(window):
    turns = [f"> go {n}\nRoom {n}.\n" for n in range(12)]
    history = Trajectory("Start.", tuple(Step(f"go {n}", f"Room {n}.") for n in range(12)))
    cuts = [f"Start.\n{OMITTED}\n{''.join(turns[n:])}>" for n in range(1, 13)]
    longest = next(
        lead
        for lead in [f"Start.\n{''.join(turns)}>", *cuts]
        if len(encode_prompt(TOKENIZER, Chat.of("Play.", lead=f"{FIRST.text}\n\n{lead}"))) + 5
        <= window
    )
    plain, with_context = Prompter(TOKENIZER, EXPERIENCE, window).prompts(history, 5)
    assert plain.lead == longest
    assert with_context.lead == f"{FIRST.text}\n\n{longest}"


@pytest.mark.parametrize("history", [FIRST, Trajectory("Start.")])
def test_a_context_that_fills_the_window_is_refused(history):
    with pytest.raises(ValueError, match=r"window holds 40\. Lower `shown`"):
        Prompter(TOKENIZER, EXPERIENCE, 40).prompts(history, 5)
