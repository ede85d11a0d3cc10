"""Context-to-memory distillation: the writes, their loss and their training.

L = E_i [ β T² KL_K(p_i^T ‖ p_i^S) + α / (L d) Σ_l ‖h_li^S − h_li^T‖² ] + γ · silence
"""

import math
import pkgutil
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Protocol, cast

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from retentia.components.cortex.closed_form import fit_down_projections
from retentia.components.cortex.exposure import Exposure
from retentia.components.cortex.settings import CortexSettings
from retentia.components.cortex.silence import Silence, calibrate
from retentia.components.cortex.targets import Batches, Lesson, Target, compute_targets, pack_limit
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.delta import Delta
from retentia.components.models.ffn import FFN
from retentia.components.models.layout import Layout
from retentia.components.models.lora import LoRA
from retentia.components.naming import Chosen
from retentia.components.optimizers.building import build_optimizer
from retentia.components.training.reporting import Reporter
from retentia.components.training.team import gather, world_size
from retentia.components.training.tensor_cache import TensorCache
from retentia.components.training.trainer import stage_trainer
from retentia.kernels.distillation.dispatch import topk_distillation_loss


class Write(Protocol):
    """An `nn.Module`, built from `(ffn, settings)`, that holds one layer's trainable change.

    It keeps no reference to the FFN, and changes nothing until it is trained.
    """

    def __call__(self, ffn: FFN, x: Tensor, *routing: Tensor) -> Tensor:
        """The changed `ffn(x, *routing)`. Only experts have a routing."""

    def delta(self) -> Mapping[str, Tensor]:
        """The change under the names `PROJECTION.PART` of `models.delta`."""


def create_writes(layout: Layout, settings: CortexSettings) -> nn.ModuleDict:
    """A write for each written layer, under its number. The seed alone decides how they start.

    With `settings.attention`, each also carries its layer's `attention_products`.
    """
    create = pkgutil.resolve_name(settings.write_class)
    layers, ffns = settings.written_layers(len(layout.layers)), layout.ffns
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        writes = {index: create(ffns[index], settings) for index in layers}
        for index in layers if settings.attention else ():  # last, so the FFN's start is the same
            matrices = layout.attention_projections(index)
            writes[index].attention_products = LoRA(matrices, settings.width, settings.lora_scale)
    return nn.ModuleDict({str(index): write for index, write in writes.items()})


def by_layer(writes: nn.ModuleDict) -> dict[int, Write]:
    return {int(layer): cast(Write, write) for layer, write in writes.items()}


def collect_delta(writes: nn.ModuleDict) -> Delta:
    """All the writes as one delta, on the CPU."""
    return {
        f"{layer}.{name}": tensor.detach().cpu()
        for layer, write in by_layer(writes).items()
        for part in (write, getattr(write, "attention_products", None))
        if part is not None
        for name, tensor in part.delta().items()
    }


def distil(
    decoder: PackedDecoder,
    lessons: Sequence[Lesson],
    settings: CortexSettings,
    reporter: Reporter,
    known: Mapping[Lesson, Target] | None = None,
    writes: nn.ModuleDict | None = None,
    cache: TensorCache | None = None,
) -> tuple[Delta, dict[str, Tensor]]:
    """Train new writes on `lessons`. Gives them as a delta, with their `Exposure.counts`.

    Args:
        known: Targets that are computed already. The others are `decoder.model`'s as it is now.
        writes: By layer. By default, those that the settings name.
        cache: Of `decoder.model` as it is now. It keeps the background of Structural writes.
    """
    batches, targets = Batches(lessons, settings), dict(known or {})
    new = [lesson for lesson in batches.drawn() if lesson not in targets]
    targets |= compute_targets(decoder, new, settings, partial(reporter.progress, unit="targets"))
    module = Distillation(decoder, settings, len(batches), writes)
    module.calibrate(targets.values(), cache)
    if settings.fit == "closed_form":
        return collect_delta(module.writes), {}
    loader = DataLoader(
        cast(Dataset[list[Lesson]], batches),
        batch_size=None,
        collate_fn=lambda batch: [targets[lesson] for lesson in batch],
        generator=torch.Generator(),  # or it draws a number from the global one
    )
    with stage_trainer(
        reporter,
        callbacks=[_Holding(batches, module)] if settings.stop_loss else [],
        max_steps=len(batches),
        gradient_clip_val=settings.clip or None,
        deterministic=decoder.device.type == "cuda" or None,  # a CPU repeats without the flag
    ) as trainer:
        trainer.fit(module, loader)
    return collect_delta(module.writes), module.exposure.counts()


class Distillation(LightningModule):
    """Trains the writes. The frozen model is no submodule, so it stays out of the state."""

    def __init__(
        self,
        decoder: PackedDecoder,
        settings: CortexSettings,
        steps: int,
        writes: nn.ModuleDict | None = None,  # by default, those that the settings name
    ) -> None:
        super().__init__()
        self.decoder = decoder
        self.settings = settings
        self.steps = steps
        self.writes = writes or create_writes(decoder.layout, settings)
        self.silence: Silence | None = None
        self.worst = torch.zeros(())  # the largest KL of a token in the last batch
        self.exposure = Exposure(decoder.layout, by_layer(self.writes))

    def calibrate(self, targets: Iterable[Target], cache: TensorCache | None = None) -> None:
        """Before training: whiten Structural writes, note where they are to be silent, fit D."""
        targets, writes = list(targets), by_layer(self.writes)
        self.silence = calibrate(self.decoder, writes, targets, self.settings, cache)
        if self.settings.fit != "gradient":
            self.writes.to(self.decoder.device)
            fit_down_projections(self.decoder, writes, targets, self.settings)

    def training_step(self, batch: Sequence[Target], index: int) -> Tensor:
        terms = self.losses(batch)
        self.exposure.end_step()
        if self.silence:
            terms["silence"] = self.silence(self.global_step)
            terms["loss"] = terms["loss"] + self.settings.silence * terms["silence"]
        if world_size() > 1 and not all(gather(bool(terms["loss"].isfinite()))):
            terms["loss"] = (
                terms["loss"] * torch.nan
            )  # all give up together, and none is waited for
        self.log_dict(terms, batch_size=len(batch), sync_dist=True)
        return terms["loss"]

    def losses(self, batch: Sequence[Target]) -> dict[str, Tensor]:
        """The loss, and its terms `kl` and `mse` before their coefficients."""
        settings, layout = self.settings, self.decoder.layout
        states, targets = self._student_states(batch)  # [N, layers, d]
        weights = self._token_weights(targets)  # [N]
        last = layout.norm(states[:, -1])
        each = topk_distillation_loss(
            last,
            layout.head.weight,
            self._joined([target.indices for target in targets]),
            self._joined([target.logprobs for target in targets]),
            bias=layout.head.bias,
            temperature=settings.temperature,
            tail=settings.tail and not settings.renormalise,
            softcap=layout.logit_softcap,
            scale=layout.logit_scale,
        )
        kl, self.worst = each.dot(weights), each.detach().max()
        # A norm turns states whose squares overflow into zeros, which would hide the divergence.
        kl = kl.where(states.detach().float().square().sum().isfinite(), torch.nan)
        terms = {"loss": settings.beta * settings.temperature**2 * kl, "kl": kl}
        if settings.alpha:
            # The layers below the first write would only add a constant.
            teacher = self._joined([x.states for x in targets if x.states is not None])
            if settings.mse_after_norm:
                teacher[:, -1] = layout.norm(teacher[:, -1])
                states = torch.cat([states[:, :-1], last[:, None]], dim=1)
            squares = (states.float() - teacher.float()).square().mean(dim=-1)  # [N, layers]
            terms["mse"] = squares.sum(dim=-1).dot(weights) / self.decoder.depth
            terms["loss"] = terms["loss"] + settings.alpha * terms["mse"]
        return terms

    def configure_optimizers(self) -> OptimizerLRScheduler:
        settings, weights = self.settings, list(self.writes.parameters())
        lr, decay = settings.lr, settings.weight_decay
        if named := settings.optimizer:
            chosen = Chosen(named) if isinstance(named, str) else named
            matrices = [weight for weight in weights if weight.ndim > 1]
            optimizer = build_optimizer(self.writes, chosen, lr, decay, matrices)
        else:
            optimizer = torch.optim.AdamW(weights, lr, weight_decay=decay, foreach=True)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: warmup_cosine(step, self.steps, settings.warmup)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def share_batch(
        self, batch: Sequence[Target], rank: int, workers: int
    ) -> tuple[Sequence[Target], float]:
        """One worker's targets, and their fraction of the batch's loss."""
        weights = self._token_weights(batch).split([len(target.indices) for target in batch])
        fraction = float(sum(own.sum() for own in weights[rank::workers]))
        self.exposure.idle = not fraction
        return (batch[rank::workers] if fraction else batch[:1]), fraction

    def transfer_batch_to_device(self, batch: object, *args: object, **kwargs: object) -> object:
        """Targets move after they are joined, in a few large copies."""
        return batch

    def _student_states(self, batch: Sequence[Target]) -> tuple[Tensor, list[Target]]:
        """The states at the loss positions, and the targets in the same order.

        They are those after the last layer, or with α > 0 after each from the first write up.
        """
        device, writes = self.decoder.device, by_layer(self.writes)
        sequences = [target.lesson.student for target in batch]
        states, ordered = [], []
        for pack in self.decoder.packs(sequences, pack_limit(self.settings, device)):
            targets = [batch[member] for member in pack.members]
            pairs = zip(targets, pack.nodes, strict=True)
            wanted = self._joined([nodes[list(x.lesson.student_positions)] for x, nodes in pairs])
            entries = [target.entry for target in targets if target.entry is not None]
            rows = wanted.unique()
            with self.exposure.counting(writes, pack, rows):
                _, *streams = self.decoder.states(
                    pack,
                    start=min(writes),
                    hidden=pack.spread(entries).to(device) if entries else None,
                    writes=writes,
                    rows=rows,
                    recompute=self.settings.activation_checkpointing,
                )
            streams = streams if self.settings.alpha else streams[-1:]
            states.append(torch.stack([x.index_select(0, wanted) for x in streams], dim=1))
            ordered += targets
        return torch.cat(states), ordered

    def _token_weights(self, targets: Sequence[Target]) -> Tensor:
        settings, weights = self.settings, []
        for target in targets:
            count = len(target.indices)
            kept = target.lesson.kind != "fact"
            weight = settings.retention_weight if kept else 1.0
            weight *= 1 if settings.average == "example" else count
            opening = weight * settings.opening_share if kept else 0.0
            each = (weight - opening) / count
            weights += [opening + each] + [each] * (count - 1)
        return torch.tensor(weights, device=self.decoder.device) / (sum(weights) or 1)

    def _joined(self, tensors: list[Tensor]) -> Tensor:
        return torch.cat(tensors).to(self.decoder.device)


class _Holding(Callback):
    """Ends the steps when the edit holds, as `stop_loss` defines that."""

    def __init__(self, batches: Batches, module: Distillation) -> None:
        self._batches, self._module = list(batches), module
        self._facts = {x for batch in self._batches for x in batch if x.kind == "fact"}
        self._since = 0  # the first step of the run that has held so far

    def on_train_batch_end(self, trainer: Trainer, *args: object, **kwargs: object) -> None:
        if max(gather(float(self._module.worst))) > self._module.settings.stop_loss:
            self._since = trainer.global_step
        held = self._batches[self._since : trainer.global_step]
        trainer.should_stop |= self._facts <= {lesson for batch in held for lesson in batch}

    def state_dict(self) -> dict[str, int]:
        return {"since": self._since}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        self._since = state_dict["since"]


def warmup_cosine(step: int, steps: int, warmup: float) -> float:
    """The learning rate's factor: a linear rise over the share `warmup`, then a cosine decay."""
    rising = round(warmup * steps)
    if step < rising:
        return (step + 1) / rising
    return 0.5 * (1 + math.cos(math.pi * (step - rising) / max(1, steps - rising)))
