"""What to run in the harness. Importing this imports neither it nor torch."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from retentia.components.evaluation.sandbox import RunCode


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
