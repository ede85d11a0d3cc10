"""A Lightning `Trainer` that is fit to run inside a stage."""

import logging
import os
import signal
import tempfile
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment
from lightning.pytorch.plugins.io import CheckpointIO
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from retentia.components.training.checkpoint_file import SafetensorsCheckpoints
from retentia.components.training.reporting import Reporter, StageLogger, StageProgress
from retentia.components.training.resuming import FILE, Resumption, section_of
from retentia.components.training.team import world_size

_CHECKPOINT_SECONDS = 60.0


@contextmanager
def stage_trainer(
    reporter: Reporter,
    *,
    callbacks: Sequence[Callback] = (),
    checkpoint_seconds: float | None = None,
    sharded: bool = False,
    **options: Any,
) -> Iterator[Trainer]:
    """A quiet trainer on `reporter.device`, for the length of a `with` block.

    It writes nothing to the working directory, and a loss that is not finite raises
    FloatingPointError. The process's signal handlers, log levels and torch flags are put back at
    the end, since a worker goes on to other stages. `options` go to `Trainer`.

    On several workers it shares each batch among them, and if `sharded` the weights too (FSDP).
    Where the reporter has a `checkpoint`, `fit` saves to it every `checkpoint_seconds` and resumes
    from it.

    It saves less often where saving would take over a twentieth of the time. A resumed fit restores
    the weights, optimizers, schedulers, callbacks and random generators, and finds its place by
    reading the batches that it has seen again. It does not restore the running means of `on_epoch`
    metrics, nor the order of the data under `reload_dataloaders_every_n_epochs`. A fit whose state
    holds other objects than tensors, numbers, text and plain containers warns and goes on unsaved.
    """
    device = torch.device(reporter.device)
    if checkpoint_seconds is None:
        checkpoint_seconds = float(os.getenv("RETENTIA_CHECKPOINT_SECONDS", _CHECKPOINT_SECONDS))
    with _process_restored(), _quiet(), tempfile.TemporaryDirectory() as scratch:
        defaults: dict[str, Any] = {
            "accelerator": device.type,
            "devices": [device.index] if device.type == "cuda" and device.index else 1,
            "logger": StageLogger(reporter),
            "log_every_n_steps": 1,
            "default_root_dir": scratch,
            "enable_checkpointing": False,
            "enable_model_summary": False,
            "enable_progress_bar": False,
        }
        given = options.pop("plugins", None) or []
        plugins = list(given) if isinstance(given, list | tuple) else [given]
        ours: dict[type, object] = {CheckpointIO: SafetensorsCheckpoints()}
        if world_size() > 1:
            if fixed := {"strategy", "devices", "num_nodes"} & set(options):
                raise ValueError(f"On several workers, stage_trainer sets '{min(fixed)}' itself.")
            from retentia.components.training import distributed  # slow to import

            kind = distributed.ShardedStrategy if sharded else distributed.DataParallelStrategy
            defaults |= {"strategy": kind(device), "use_distributed_sampler": False}
        else:  # or Lightning takes the SLURM or MPI job around Ray for its own
            ours[ClusterEnvironment] = LightningEnvironment()
        plugins += [x for kind, x in ours.items() if not any(isinstance(y, kind) for y in plugins)]
        resumption = Resumption(checkpoint_seconds)
        callbacks = [resumption, _FiniteLoss(), StageProgress(reporter), *callbacks]
        trainer = _StageTrainer(callbacks=callbacks, plugins=plugins, **(defaults | options))
        trainer.reporter, trainer.resumption = reporter, resumption
        yield trainer


class _StageTrainer(Trainer):
    reporter: Reporter
    resumption: Resumption

    def fit(self, *args: Any, **kwargs: Any) -> None:
        checkpoint = self.resumption.checkpoint = section_of(self.reporter)
        if checkpoint is not None and checkpoint.done:
            kwargs["ckpt_path"] = checkpoint.folder / FILE
        super().fit(*args, **kwargs)


class _FiniteLoss(Callback):
    def on_before_backward(
        self, trainer: Trainer, pl_module: LightningModule, loss: torch.Tensor
    ) -> None:
        # Under float16 the loss arrives scaled, and the scaler deals with overflow itself.
        if getattr(trainer.precision_plugin, "scaler", None) is None and not loss.isfinite().all():
            value = "NaN" if loss.isnan().any() else "infinite"
            raise FloatingPointError(
                f"The loss is {value} at step {trainer.global_step}, so training has diverged. "
                "Lower the learning rate, or use dtype float32."
            )


@contextmanager
def _quiet() -> Iterator[None]:
    loggers = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)  # advice on workers and the like
        warnings.filterwarnings("ignore", message=".*LeafSpec.*")  # Lightning's use of torch
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


@contextmanager
def _process_restored() -> Iterator[None]:
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    benchmark = torch.backends.cudnn.benchmark
    try:
        yield
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):  # Lightning turns Ctrl-C into an exit
            raise stop.__context__ from None
        raise
    finally:
        torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)
        torch.backends.cudnn.benchmark = benchmark
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                if handler is not None:
                    signal.signal(number, handler)
