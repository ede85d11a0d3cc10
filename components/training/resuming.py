"""Saves a fit to the stage's checkpoint now and then, and takes it up exactly where it was."""

import math
import time
import warnings
import zlib
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, Protocol

import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from retentia.components.training.checkpoint_file import UnstorableError
from retentia.components.training.randomness import SeededLoader, random_state, set_random_state
from retentia.components.training.team import gather

FILE = "fit.safetensors"
_WORK_PER_SAVE = 20  # saving takes at most about one part in this many of the time


class Checkpoint(Protocol):
    """A stage's `ctx.checkpoint`."""

    @property
    def done(self) -> bool: ...

    @property
    def folder(self) -> Path: ...

    def write(self) -> AbstractContextManager[Path]: ...

    def section(self) -> "Checkpoint": ...


def section_of(reporter: object) -> Checkpoint | None:
    """None outside a stage, where there is no later attempt."""
    checkpoint: Checkpoint | None = getattr(reporter, "checkpoint", None)
    return None if checkpoint is None else checkpoint.section()


class Resumption(Callback):
    """It saves just before a step, when all of the last one is logged and validated.

    Lightning restores weights, optimizers and counters. This adds the place in the data and the
    random generators, and mends the counters that Lightning takes for those of a step's end.
    """

    def __init__(self, seconds: float) -> None:
        self.checkpoint: Checkpoint | None = None
        self._seconds = seconds
        self._due = math.inf
        self._seed: int | None = None
        self._saved_step = 0
        self._saving = False
        self._restored: dict[str, Any] | None = None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self._seed is not None:
            return
        # It follows from the stage's own seeding, without drawing a number.
        self._seed = gather(zlib.crc32(torch.get_rng_state().numpy().tobytes()))[0]
        process: Any = trainer.strategy.process_dataloader
        count = 0

        def seeded(loader: Any) -> object:
            nonlocal count
            if not trainer.training:
                return process(loader)
            count += 1
            return SeededLoader(process(loader), (self._seed or 0) + count)

        trainer.strategy.process_dataloader = seeded  # type: ignore[method-assign, assignment]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._due, self._saved_step = time.monotonic() + self._seconds, trainer.global_step
        if self._restored:
            _skip_batches_seen(trainer)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: object, batch_idx: int
    ) -> None:
        if self._restored:
            self._take_up(trainer, self._restored)
            self._restored = None
        between_steps = batch_idx % trainer.accumulate_grad_batches == 0
        if self.checkpoint is not None and between_steps and trainer.global_step > self._saved_step:
            due = time.monotonic() >= self._due
            if trainer.strategy.reduce_boolean_decision(due, all=False):
                self._save(trainer, self.checkpoint)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if not self._saving:
            return
        progress = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
        for counts in (progress["total"], progress["current"]):
            counts["ready"] -= 1  # the batch in hand will be fetched again
        progress["is_last_batch"] = False
        device = trainer.strategy.root_device
        card = (
            None if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device)
        )
        checkpoint["resumption"] = {
            "seed": self._seed,
            "logged_step": trainer.fit_loop.epoch_loop._batches_that_stepped,
            "random": gather((random_state(), device.type, card)),
        }

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        self._restored = checkpoint.get("resumption")
        if self._restored:
            self._seed = self._restored["seed"]

    def _save(self, trainer: Trainer, checkpoint: Checkpoint) -> None:
        started, self._saving = time.monotonic(), True
        stored = True
        try:
            with checkpoint.write() as folder:
                trainer.save_checkpoint(folder / FILE, weights_only=False)
        except UnstorableError as error:
            stored = False
            trainer.strategy.barrier()  # the other workers wait in `save_checkpoint`
            warnings.warn(f"This fit cannot be resumed: its state holds {error}.", stacklevel=1)
        finally:
            self._saving = False
        if not trainer.strategy.reduce_boolean_decision(stored):
            self.checkpoint = None
        now, self._saved_step = time.monotonic(), trainer.global_step
        self._due = now + (self._seconds and max(self._seconds, _WORK_PER_SAVE * (now - started)))

    def _take_up(self, trainer: Trainer, restored: dict[str, Any]) -> None:
        trainer.fit_loop.epoch_loop._batches_that_stepped = restored["logged_step"]
        trainer.fit_loop.on_iteration_done()  # or it would skip this epoch's plateau schedulers
        states, device = restored["random"], trainer.strategy.root_device
        state, kind, card = states[trainer.global_rank % len(states)]
        set_random_state(state)
        if card is not None and kind == device.type:
            torch.get_device_module(device).set_rng_state(card, device)


def _skip_batches_seen(trainer: Trainer) -> None:
    """Read them all again, which restores any loader's state, however it keeps it."""
    fetcher = trainer.fit_loop._data_fetcher
    assert fetcher is not None
    for epoch in range(trainer.current_epoch + 1):
        if epoch:
            iter(fetcher)
        for loader in fetcher.combined_loader.flattened:
            batch_sampler = getattr(loader, "batch_sampler", None)
            for sampler in (getattr(owner, "sampler", None) for owner in (loader, batch_sampler)):
                if sampler is not None and hasattr(sampler, "set_epoch"):
                    sampler.set_epoch(epoch)
        with suppress(StopIteration):
            while epoch < trainer.current_epoch and not fetcher.done:
                next(fetcher)
    seen = trainer.fit_loop.epoch_loop.batch_progress.current.completed
    for _ in range(seen):
        next(fetcher)
    fetcher.fetched -= seen  # Lightning adds them itself
