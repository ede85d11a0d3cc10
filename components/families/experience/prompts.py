"""The prompt for an episode's next action, with and without earlier experience in view."""

from bisect import bisect_left
from dataclasses import dataclass

from transformers import PreTrainedTokenizerBase

from retentia.components.families.experience.stored import Experience
from retentia.components.families.experience.trajectory import MARK, Trajectory
from retentia.components.models.chat import Chat, encode_prompt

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
