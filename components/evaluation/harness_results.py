"""What to run in lm-evaluation-harness, what it found, and the paired scores that RR is made of.

Importing this imports neither the harness nor torch.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean

from retentia.components.data.messages import listing
from retentia.components.evaluation.comparison import ItemResult
from retentia.components.evaluation.sandbox import RunCode
from retentia.components.evaluation.task import Attempt, EvalItem


@dataclass(frozen=True)
class HarnessSettings:
    """The stage `eval.harness` describes the fields."""

    tasks: list[str]
    folder: Path | None = None
    count: int | None = None
    shots: int | None = None
    chat: bool = False
    metric: str | None = None
    batch_size: int = 8
    seed: int = 1234
    run_code: RunCode = False

    def __post_init__(self) -> None:
        if find_spec("lm_eval") is None:
            raise ValueError(
                "lm-evaluation-harness is not installed. Get it with: "
                "pip install 'retentia[harness]'."
            )
        if not self.tasks or len(set(self.tasks)) < len(self.tasks):
            raise ValueError("`tasks` must list at least one task, group or tag, and each once.")
        if self.folder and not any(self.folder.rglob("*.yaml")):
            raise ValueError(f"{self.folder} is no folder with a task's .yaml file in it.")


@dataclass(frozen=True)
class HarnessItem:
    facet: str  # the task, group or tag that was asked for
    task: str
    digest: str  # of the item's data
    question: str
    expected: str
    chance: float
    reply: str  # the text, the likeliest choice's position, or the log-likelihood
    scores: dict[str, float]  # by metric, or by metric/filter


@dataclass(frozen=True)
class HarnessRun:
    """Of one model."""

    metrics: dict[str, dict[str, float]]  # by task or group
    items: list[HarnessItem]
    fractions: dict[str, list[str]]  # by task: the metrics that RR can be made of
    shots: dict[str, int]  # by task


class HarnessComparison:
    """The runs by condition. The single protocol gives several updated ones, which are averaged."""

    def __init__(self, runs: Mapping[str, Sequence[HarnessRun]], metric: str | None) -> None:
        self.runs, self.first = runs, runs["vanilla"][0]
        every = [run for own in runs.values() for run in own]
        if len({tuple(item.digest for item in run.items) for run in every}) > 1:
            raise ValueError(
                "The tasks' data has changed since the original model was scored. Score both "
                "models again, with --rerun and this stage's name."
            )
        fractions = {
            task: [name for name in own if all(name in run.fractions[task] for run in every)]
            for task, own in self.first.fractions.items()
        }
        offered = list(dict.fromkeys(name for own in fractions.values() for name in own))
        if metric is not None and metric not in offered:
            raise ValueError(
                f"No task has a fraction per item called {metric!r}. They have "
                f"{listing(offered) or 'none'}."
            )
        self.chosen = {
            x: metric if metric in own else own[0] for x, own in fractions.items() if own
        }

    def rows(self) -> Iterator[ItemResult]:
        """The items that count in RR."""
        for item, tried in self._paired():
            if metric := self.chosen.get(item.task):
                attempts = {
                    name: [Attempt(x.scores[metric], x.reply) for x in own]
                    for name, own in tried.items()
                }
                yield ItemResult(
                    EvalItem(item.facet, item.question, retention=True, chance=item.chance),
                    attempts,
                )

    def samples(self) -> Iterator[dict[str, object]]:
        for item, tried in self._paired():
            sample: dict[str, object] = {"facet": item.facet, "task": item.task}
            sample |= {"question": item.question, "expected": item.expected}
            for name, own in tried.items():
                sample |= {name: own[0].reply, f"{name}_metrics": own[0].scores}
                if metric := self.chosen.get(item.task):
                    sample[f"{name}_score"] = fmean(x.scores[metric] for x in own)
            yield sample

    def metrics(self) -> dict[str, float]:
        """The harness's own figures, as CONDITION_TASK/METRIC."""
        return {
            f"{name}_{task}/{metric}": self._mean(name, task, metric)
            for task, own in self.first.metrics.items()
            for metric in own
            for name in self.runs
        }

    def table(self, tasks: Sequence[str]) -> list[dict[str, str]]:
        """The harness's figures for `tasks`. One that has none shows those of its members."""
        metrics, shown = self.first.metrics, dict.fromkeys(tasks)
        shown |= dict.fromkeys(x.task for x in self.first.items if not metrics.get(x.facet))
        return [
            {"task": task, "metric": metric, "shots": str(self.first.shots.get(task, ""))}
            | {name: f"{self._mean(name, task, metric):.4g}" for name in self.runs}
            for task in shown
            for metric in metrics.get(task, ())
        ]

    def notes(self) -> Iterator[str]:
        if "updated" not in self.runs:
            return
        if self.chosen:
            yield f"RR is made of {listing(list(dict.fromkeys(self.chosen.values())))}."
        if left := [task for task in self.first.fractions if task not in self.chosen]:
            yield f"RR leaves out {listing(left)}, where no metric is a fraction per item."

    def _mean(self, condition: str, task: str, metric: str) -> float:
        return fmean(run.metrics[task][metric] for run in self.runs[condition])

    def _paired(self) -> Iterator[tuple[HarnessItem, dict[str, list[HarnessItem]]]]:
        for index, item in enumerate(self.first.items):
            yield item, {name: [run.items[index] for run in own] for name, own in self.runs.items()}
