"""The success rate on held-out tasks. All episodes take their turns together, in batches."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from retentia.components.evaluation.task import Attempt, EvalItem, EvalTask
from retentia.components.families.experience.interface import Environment, Episode
from retentia.components.families.experience.reader import (
    Trajectory,
    act,
    load_experience,
    task_folder,
)
from retentia.components.families.experience.rehearsal import Prompter
from retentia.components.models.context import window_size
from retentia.components.models.generation import ChatModel, Request, line_ended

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
class PlayTask(EvalTask):
    """An attempt's reply is its transcript."""

    environment: Environment
    data: Path
    turns: int
    action_tokens: int

    @property
    def items(self) -> list[EvalItem]:
        return [
            EvalItem("success", test.opening, "\n".join(step.action for step in test.steps))
            for test in load_experience(self.data).tests
        ]

    def attempt(self, lm: ChatModel, chosen: Sequence[int], condition: str) -> list[list[Attempt]]:
        prompter = Prompter(lm.tokenizer, load_experience(self.data), window_size(lm.model))

        def request(history: Trajectory) -> Request:
            plain, with_context = prompter.prompts(history, self.action_tokens)
            prompt = with_context if condition == "context" else plain
            return Request(prompt, self.action_tokens, stop=line_ended)

        def agent(histories: list[Trajectory]) -> list[str]:
            unit = f"{condition} actions in turn {len(histories[0].steps) + 1}"
            replies = lm.generate([*map(request, histories)], unit)
            return [reply.line.strip() for reply in replies]

        with ExitStack() as stack:
            started = (self.environment.start(task_folder(self.data, index)) for index in chosen)
            episodes = [stack.enter_context(closing(episode)) for episode in started]
            played = play(episodes, agent, self.turns)
        return [[Attempt(float(trajectory.success), trajectory.text)] for trajectory in played]
