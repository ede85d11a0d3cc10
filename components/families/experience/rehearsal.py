"""Each step of a successful trajectory becomes an example, under the prompt for the next action."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

from transformers import PreTrainedTokenizerBase

from retentia.components.data.examples import Example
from retentia.components.families.experience.reader import MARK, Experience, Trajectory
from retentia.components.models.chat import Chat, encode_prompt, encode_reply

OMITTED = "(Earlier steps are left out.)"


@dataclass(frozen=True)
class Prompter:
    """The transcript is the model's own begun reply, which small models continue far better."""

    tokenizer: PreTrainedTokenizerBase
    experience: Experience
    window: int | None

    def prompts(self, history: Trajectory, reply_tokens: int) -> tuple[Chat, Chat]:
        """Without the context, and with it.

        Both lose the same oldest steps, the fewest that let the second fit the window. So no
        condition sees more of its episode than another.
        """
        shown = self.experience.trajectories[: self.experience.shown]
        context = "".join(f"{trajectory.text}\n\n" for trajectory in shown)

        def prompt(before: str, dropped: int) -> Chat:
            opening = f"{history.opening}\n{OMITTED}" if dropped else history.opening
            text = Trajectory(opening, history.steps[dropped:]).text
            return Chat.of(self.experience.instructions, lead=f"{before}{text}\n{MARK}")

        def length(dropped: int) -> int:
            return len(encode_prompt(self.tokenizer, prompt(context, dropped))) + reply_tokens

        dropped, most, window = 0, len(history.steps), self.window
        if window and length(0) > window:
            dropped = bisect_left(range(most + 1), True, lo=1, key=lambda x: length(x) <= window)
        if dropped > most:
            raise ValueError(
                f"The instructions, {len(shown)} shown trajectories, a task's opening and one "
                f"action take {length(most)} tokens, but the model's window holds {window}. "
                "Lower `shown` in data.experience, or use a model with a longer window."
            )
        return prompt("", dropped), prompt(context, dropped)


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
