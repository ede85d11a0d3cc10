"""Carries Lightning's `self.log` and its progress to a running stage."""

import math
from collections.abc import Mapping
from typing import Protocol, SupportsFloat

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only


class Reporter(Protocol):
    """The part of a stage's `ctx` that training needs."""

    @property
    def device(self) -> str: ...

    def log(self, metrics: Mapping[str, SupportsFloat], step: int | None = None) -> None: ...

    def progress(self, done: int, total: int, unit: str = "steps") -> None: ...


class StageLogger(Logger):
    """Passes on what a module logs, at Lightning's step."""

    def __init__(self, reporter: Reporter) -> None:
        super().__init__()
        self._reporter = reporter

    @property
    def name(self) -> str:
        return "retentia"

    @property
    def version(self) -> int:
        return 0

    @rank_zero_only
    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        # Lightning adds `epoch` to every row; it would pass for a result.
        own = {name: value for name, value in metrics.items() if name != "epoch"}
        if own:
            self._reporter.log(own, step)

    def log_hyperparams(self, params: object, *args: object, **kwargs: object) -> None:
        """A stage's options are recorded already."""


class StageProgress(Callback):
    """Reports optimizer steps, where their total can be known."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._total = 0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        total = trainer.estimated_stepping_batches
        self._total = int(total) if math.isfinite(total) else 0
        self._report(trainer)

    def on_train_batch_end(self, trainer: Trainer, *args: object, **kwargs: object) -> None:
        self._report(trainer)

    def _report(self, trainer: Trainer) -> None:
        if self._total > 0 and trainer.is_global_zero:
            self._reporter.progress(min(trainer.global_step, self._total), self._total)
