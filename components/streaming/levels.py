"""The levels of a continuum memory system (CMS): which matrices learn in context, and how.

    when t mod C_l = 0:    θ_l ← θ_l − η_l Σ ∂loss_s/∂θ_l    over the last C_l positions s

θ is a matrix's initial value plus an offset in float32 for each sequence. The loss is the model's
own cross-entropy on the next token, and its gradient treats earlier segments as constants.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy, pad
from transformers import PreTrainedModel

from retentia.components.models.context import attends_only
from retentia.components.models.ffn import Projection, ffn_projections
from retentia.components.models.layer_ranges import choose_layers
from retentia.components.models.layout import find_layout
from retentia.components.streaming.level_settings import ConversionSettings, LevelSettings


@dataclass(frozen=True)
class Matrix:
    """One matrix of a level."""

    projection: Projection
    period: int
    eta: float
    slower: "tuple[int, float] | None" = None  # where nested: the next level's period and η
    rows: range | None = None  # under a `rank`: the outputs that its offset changes
    columns: range | None = None  # or the inputs that its offset reads
    gain: nn.Module | None = None  # a trained factor on its offset

    @property
    def size(self) -> int:
        """Of its offset."""
        outputs, inputs = self.projection.weight.shape
        return len(self.rows or range(outputs)) * len(self.columns or range(inputs))


@dataclass(frozen=True)
class Levels:
    matrices: dict[str, Matrix]  # by `LAYER.PROJECTION`, and `.LEVEL` where editors do not write
    settings: LevelSettings
    checkpointing: bool = False  # whether training reads each span twice, to save memory

    @property
    def segment(self) -> int:
        """The shortest period."""
        return min(matrix.period for matrix in self.matrices.values())

    def bytes_per_row(self) -> int:
        """Of one sequence's offsets and summed gradients."""
        return 2 * 4 * sum(x.size for x in self.matrices.values())


def own_levels(layers: nn.ModuleList) -> Levels | None:
    """Those of a backbone whose channel mixer is a CMS."""
    matrices = {}
    for index, layer in enumerate(layers):
        mixer = layer.get_submodule("mlp")
        settings = getattr(mixer, "settings", None)
        if not isinstance(settings, LevelSettings):
            return None
        paces = list(zip(settings.periods, settings.etas, strict=True))
        nested = getattr(settings, "variant", None) == "nested"
        channels, gains = getattr(mixer, "channels", None), getattr(mixer, "gains", None)
        for level, ffn in enumerate(mixer.get_submodule("levels").children()):
            last = level + 1 == len(paces)
            slower = paces[level + 1] if nested and not last else None
            for name, projection in ffn_projections(ffn).items():
                key = f"{index}.{name}" if last else f"{index}.{name}.{level}"
                rows, columns = (channels, None) if name == "down_proj" else (None, channels)
                gain = gains[f"{name}_{level}"] if gains else None
                matrices[key] = Matrix(projection, *paces[level], slower, rows, columns, gain)
    assert settings is not None
    return Levels(matrices, settings)


def ffn_levels(model: PreTrainedModel, settings: ConversionSettings) -> Levels:
    """Any model's FFNs as levels, each in its place."""
    if not attends_only(model):
        raise ValueError(
            f"A {model.config.model_type} model has other mixers than full and sliding-window "
            "attention, so its FFNs cannot become levels. Use another model, or another editor."
        )
    ffns, periods = find_layout(model).ffns, settings.periods
    layers = choose_layers(settings.layers, len(ffns))
    cycled = {layer: periods[place % len(periods)] for place, layer in enumerate(layers)}
    matrices: dict[str, Matrix] = {}
    for key, period in (settings.layer_periods or cycled).items():
        if not 0 <= (layer := int(key)) < len(ffns):
            raise ValueError(f"The model has layers 0 to {len(ffns) - 1}, so no layer {layer}.")
        if not (projections := ffn_projections(ffns[layer])):
            raise ValueError(
                f"Layer {layer} is a mixture of experts, and a level must be a dense FFN. "
                "Leave it out with `layers`, or use a dense model."
            )
        eta = settings.etas[periods.index(period)]
        matrices |= {f"{layer}.{name}": Matrix(x, period, eta) for name, x in projections.items()}
    return Levels(matrices, settings)


# By `offset.`, `sum.`, `start.` or `slow.` and a matrix's name, [B, out, in]; zeros are left out.
# The last two are a nested level's own initial offset, and its gradient over the slower period.
Learned = dict[str, Tensor]
_Taps = dict[str, tuple[Tensor, Tensor]]  # each matrix's input and output


@contextmanager
def offsets_added(levels: Levels, learned: Learned) -> Iterator[_Taps]:
    """Within the block, the model computes with each sequence's own θ."""
    taps: _Taps = {}

    def add(name: str, module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        matrix = levels.matrices[name]
        read = _part(inputs[0], matrix.columns)
        if (offset := learned.get(f"offset.{name}")) is not None:
            with torch.autocast(offset.device.type, enabled=False):
                scaled = read.to(offset.dtype)  # and not the output, which would then be kept too
                scaled = matrix.gain(scaled) if matrix.gain else scaled
                change = (scaled @ offset.mT).to(output.dtype)
            if rows := matrix.rows:
                change = pad(change, (rows.start, output.shape[-1] - rows.stop))
            output = output + change
        elif matrix.gain and module.training:  # FSDP needs a gradient for it on every worker
            output = output + matrix.gain(output.new_zeros(1))
        if torch.is_grad_enabled():
            output = output if output.requires_grad else output.detach().requires_grad_()
            taps[name] = read, output
        return output

    with ExitStack() as hooks:
        for name, matrix in levels.matrices.items():
            hooks.enter_context(matrix.projection.module.register_forward_hook(partial(add, name)))
        if levels.settings.meta == "second":  # the fused forms have no second derivative
            hooks.enter_context(sdpa_kernel(SDPBackend.MATH))
        yield taps


def learn(levels: Levels, learned: Learned, run: Callable[[], Tensor], labels: Tensor) -> Tensor:
    """Run one segment, and add its gradients to the sums. Returns its logits.

    `labels` [B, T] are the next tokens, or −100 at positions that are not to be learned from.
    """
    training = torch.is_grad_enabled()
    second = training and levels.settings.meta == "second"
    with torch.enable_grad():
        with offsets_added(levels, learned) as taps:
            logits = run()
        precise = torch.promote_types(logits.dtype, torch.float32)
        loss = cross_entropy(logits.flatten(0, 1).to(precise), labels.flatten(), reduction="sum")
    with torch.autocast(logits.device.type, enabled=False), torch.set_grad_enabled(second):
        outputs = [output for _, output in taps.values()]
        errors = torch.autograd.grad(loss, outputs, retain_graph=training, create_graph=second)
        for (name, (inputs, _)), error in zip(taps.items(), errors, strict=True):
            gradient = _part(error, levels.matrices[name].rows).mT.to(precise) @ inputs.to(precise)
            for kind in ("sum", "slow") if levels.matrices[name].slower else ("sum",):
                _add(learned, f"{kind}.{name}", gradient)
    return logits if training else logits.detach()


def take_steps(levels: Levels, learned: Learned, clock: int) -> None:
    """Update each level whose period ends after `clock` tokens. 0 ends every period."""

    def step(gradient: Tensor, eta: float) -> Tensor:
        if (clip := levels.settings.clip) is None:
            return -eta * gradient
        squares = (eta / clip) ** 2 * gradient.square().sum((1, 2), keepdim=True)
        return -eta * squares.clamp(min=1).rsqrt() * gradient

    for name, matrix in levels.matrices.items():
        if clock % matrix.period or f"sum.{name}" not in learned:
            continue
        _add(learned, f"offset.{name}", step(learned.pop(f"sum.{name}"), matrix.eta))
        if matrix.slower and clock % matrix.slower[0] == 0:
            _add(learned, f"start.{name}", step(learned.pop(f"slow.{name}"), matrix.slower[1]))
            learned[f"offset.{name}"] = learned[f"start.{name}"]


def _part(x: Tensor, channels: range | None) -> Tensor:
    return x if channels is None else x[..., channels.start : channels.stop]


def _add(learned: Learned, key: str, change: Tensor) -> None:
    learned[key] = learned[key] + change if key in learned else change  # copies of a state share it
