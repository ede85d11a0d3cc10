"""Each step of a successful trajectory becomes an example."""

from collections.abc import Iterator

from retentia.components.data.examples import Example
from retentia.components.families.experience.prompts import Prompter
from retentia.components.families.experience.trajectory import MARK, Trajectory
from retentia.components.models.chat import Chat, encode_reply


def rehearse_steps(prompter: Prompter, *, given: bool) -> Iterator[Example]:
    """The history is the prompt, and the action with its line end is the answer.

    Where the actions are `given` as the targets, there is no teacher to read the context.
    """
    for record, trajectory in enumerate(prompter.experience.trajectories):
        for index, step in enumerate(trajectory.steps):
            answer = f" {step.action}\n"
            tokens = len(encode_reply(prompter.tokenizer, Chat.of("", lead=MARK), answer))
            history = Trajectory(trajectory.opening, trajectory.steps[:index])
            student, teacher = prompter.prompts(history, tokens)
            yield Example(student, student if given else teacher, answer, record, given=given)
