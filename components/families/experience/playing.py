"""The success rate on held-out tasks. All episodes take their turns together, in batches."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from retentia.components.evaluation.task import Attempt, TaskItem
from retentia.components.families.experience.interface import Environment, Episode
from retentia.components.families.experience.prompts import Prompter
from retentia.components.families.experience.stored import load_experience, task_folder
from retentia.components.families.experience.trajectory import Trajectory, act
from retentia.components.models.context import window_size
from retentia.components.models.generation import Progress, Request, generate

Agent = Callable[[list[Trajectory]], list[str]]  # the next action for each history


def play(episodes: Sequence[Episode], agent: Agent, turns: int) -> list[Trajectory]:
    """An episode that has ended leaves the batch. One that runs out of turns has failed."""
    histories = [Trajectory(episode.opening.strip()) for episode in episodes]
    active = list(range(len(episodes)))
    for _ in range(turns):
        actions = dict(zip(active, agent([histories[index] for index in active]), strict=True))
        for index, action in actions.items():
            feedback = act(episodes[index], action)
            histories[index] = histories[index].after(action, feedback)
            if feedback.done or feedback.won:
                active.remove(index)
        if not active:
            break
    return histories


@dataclass(frozen=True)
class PlayTask:
    """An attempt's reply is its transcript."""

    environment: Environment
    data: Path
    turns: int
    action_tokens: int

    @property
    def items(self) -> list[TaskItem]:
        return [
            TaskItem("success", test.opening, "\n".join(step.action for step in test.steps))
            for test in load_experience(self.data).tests
        ]

    def attempt(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        chosen: Sequence[int],
        condition: str,
        progress: Progress | None = None,
    ) -> list[list[Attempt]]:
        prompter = Prompter(tokenizer, load_experience(self.data), window_size(model))

        def request(history: Trajectory) -> Request:
            plain, with_context = prompter.prompts(history, self.action_tokens)
            prompt = with_context if condition == "context" else plain
            return Request(prompt, self.action_tokens, stop=lambda text: "\n" in text.lstrip())

        def agent(histories: list[Trajectory]) -> list[str]:
            unit = f"{condition} actions in turn {len(histories[0].steps) + 1}"
            replies = generate(model, tokenizer, [*map(request, histories)], progress, unit)
            return [reply.text.strip().partition("\n")[0].strip() for reply in replies]

        with ExitStack() as stack:
            started = (self.environment.start(task_folder(self.data, index)) for index in chosen)
            episodes = [stack.enter_context(closing(episode)) for episode in started]
            played = play(episodes, agent, self.turns)
        return [[Attempt(float(trajectory.success), trajectory.text)] for trajectory in played]
