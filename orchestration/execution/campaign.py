"""What decides a run's trials."""

from collections.abc import Sequence
from typing import Protocol

from retentia.orchestration.execution.graph import Graph
from retentia.orchestration.planning.steps import Trial
from retentia.orchestration.store.events import Event, SweepInfo
from retentia.orchestration.store.state import RunState


class Campaign(Protocol):
    @property
    def opening(self) -> Sequence[Trial]:
        """The trials that the run starts with, numbered from 0."""

    @property
    def foreseen(self) -> Sequence[Trial]:
        """Samples of those that may follow, so that their mistakes and files are found early."""

    @property
    def info(self) -> SweepInfo | None: ...

    def spec_text(self) -> str:
        """The spec as the run records it."""

    def steer(self, graph: Graph, state: RunState, news: Sequence[Event]) -> None:
        """Add and drop trials. The run ends when none is open and there is no more news."""


class SingleTrial:
    foreseen = ()
    info = None

    def __init__(self, trial: Trial) -> None:
        self.opening = [trial]

    def spec_text(self) -> str:
        return self.opening[0].spec.text()

    def steer(self, graph: Graph, state: RunState, news: Sequence[Event]) -> None:
        pass
