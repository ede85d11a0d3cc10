"""Measurements of residual schemes, as the SimpleHC paper makes them (arXiv 2611.05984).

`tracing` records what passes through a scheme. From that come the path coefficients and gains, and
the probe of how well a group's entry state predicts the gates. The saved activations and the spread
of the gradient norm need no trace.
"""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from transformers import PreTrainedModel

from retentia.components.backbone.architecture import RESIDUALS
from retentia.components.backbone.blocks import Vanilla
from retentia.components.backbone.interface import Residual, RetentiaConfig, Sublayer
from retentia.components.backbone.residuals.gated import Gated
from retentia.components.backbone.residuals.streams import Gates, HyperConnection
from retentia.components.naming import Chosen
from retentia.components.training.language_model import Sequences
from retentia.components.training.module import BatchRows, TrainingModule
from retentia.components.training.settings import TrainingSettings

_SIDES = ("read", "write")
_MEASURED_TOKENS = 16


@dataclass(frozen=True)
class Visit:
    """One sublayer's, over N tokens. The plain residual counts as one stream with gates of 1."""

    before: Tensor  # X, [N, n, C]
    gate_input: Tensor  # the state that the gates were computed from, as a node of its own
    gates: Gates
    input: Tensor  # u, [N, C]
    output: Tensor  # o, before the write gate
    after: Tensor  # the stream


def residual_of(model: PreTrainedModel) -> HyperConnection | Vanilla:
    residual = getattr(model.base_model, "residual", None)
    if not isinstance(residual, HyperConnection | Vanilla):
        raise ValueError(
            "This measures the residual schemes of Retentia's own backbone, and the model has "
            "none of them. Name a stage that uses train.language_model."
        )
    return residual


@contextmanager
def tracing(model: PreTrainedModel) -> Iterator[list[Visit]]:
    """Within the block, a model in eval mode adds a visit for each sublayer that it runs."""
    residual: Any = residual_of(model)
    visits: list[Visit] = []
    seen: dict[str, Any] = {}
    step, gates = residual.step, getattr(residual, "gates", None)

    def noted_gates(index: int, state: Tensor) -> Gates:
        assert gates is not None
        seen["gate_input"] = state.view_as(state)
        seen["gates"] = gates(index, seen["gate_input"])
        return seen["gates"]

    def noted_step(index: int, stream: Tensor, sublayer: Sublayer) -> Tensor:
        def noted_sublayer(u: Tensor) -> Tensor:
            seen.update(input=u, output=sublayer(u))
            return seen["output"]

        before, ones = stream[:, None], stream.new_ones(len(stream), 1)
        seen.update(gate_input=before, gates=Gates(ones, ones, None))
        after = step(index, stream, noted_sublayer)
        before = before if gates is None else residual.states(index, stream)[0]
        visits.append(Visit(before=before, after=after, **seen))
        return after

    vars(residual).update(step=noted_step, gates=noted_gates)
    try:
        yield visits
    finally:
        del vars(residual)["step"], vars(residual)["gates"]


@dataclass(frozen=True)
class Paths:
    # [j, k]: the largest |read_jᵀ M_(j-1) … M_(k+1) write_k| over tokens, for k < j; else 0
    coefficients: Tensor
    sublayers: list[dict[str, float]]


def measure_paths(model: Any, tokens: Tensor) -> Paths:
    """How strongly the scheme carries signals forward and gradients back, on a batch [B, T + 1].

    The backbone is in eval mode, and a CMS takes no steps.
    """
    with tracing(model) as visits, torch.enable_grad():
        embedded = model.get_input_embeddings()(tokens[:, :-1]).detach().requires_grad_()
        logits = model.forward_plainly(inputs_embeds=embedded, use_cache=False).logits
        loss = cross_entropy(logits.flatten(0, 1).float(), tokens[:, 1:].flatten())
    nodes = [node for visit in visits for node in (visit.gate_input, visit.after)]
    grads = torch.autograd.grad(loss, nodes, allow_unused=True, materialize_grads=True)
    with torch.no_grad():
        rows = [
            _signals(visit) | _gradients(visit, of_gates, of_stream) | gains
            for visit, of_gates, of_stream, gains in zip(
                visits, grads[::2], grads[1::2], _gains(visits), strict=True
            )
        ]
        for row, earlier, visit in zip(rows[1:], visits, visits[1:], strict=False):
            row["read_variation"] = float((visit.gates.read - earlier.gates.read).abs().mean())
            row["write_variation"] = float(
                (visit.gates.write - earlier.gates.write).abs().mean() / 2
            )
        coefficients, residual = path_coefficients(visits), model.base_model.residual
        if not getattr(residual, "corrections", True):  # a group's outputs reach only later groups
            groups = torch.arange(len(visits)) // residual.group
            coefficients *= groups[:, None] != groups
        return Paths(coefficients, rows)


def path_coefficients(visits: Sequence[Visit]) -> Tensor:
    largest = torch.zeros(len(visits), len(visits))
    carried = visits[0].gates.write[:, :, None].double()  # [N, n, j]: each write, mixed since
    for index, visit in enumerate(visits[1:], 1):
        weights = (visit.gates.read[:, None].double() @ carried)[:, 0]
        largest[index, :index] = weights.abs().amax(0)
        carried = torch.cat([_mix(visit) @ carried, visit.gates.write[:, :, None]], dim=2)
    return largest


def _mix(visit: Visit) -> Tensor:
    mix, state = visit.gates.mix, visit.before
    return (torch.eye(state.shape[1], device=state.device)[None] if mix is None else mix).double()


def _gains(visits: Sequence[Visit]) -> list[dict[str, float]]:
    """Of the product of all M so far: its largest absolute row and column sums, as token means."""
    product, gains = None, []
    for visit in visits:
        product = _mix(visit) if product is None else _mix(visit) @ product
        rows, columns = (float(product.sum(dim).abs().amax(1).mean()) for dim in (2, 1))
        gains.append({"forward_gain": rows, "backward_gain": columns})
    return gains


def _signals(visit: Visit) -> dict[str, float]:
    mix, state = _mix(visit), visit.before.double()
    signals = {"input": visit.input, "output": visit.output, "state": state, "mixed": mix @ state}
    return {
        **{f"{name}_rms": float(x.double().square().mean().sqrt()) for name, x in signals.items()},
        "input_std": float(visit.input.std()),
        "output_std": float(visit.output.std()),
        "row_sum_error": float((mix.sum(2) - 1).abs().max()),
        "column_sum_error": float((mix.sum(1) - 1).abs().max()),
    }


def _gradients(visit: Visit, of_gates: Tensor, of_stream: Tensor) -> dict[str, float]:
    """The gradient that reaches X through the gates' input, over that through M held constant."""
    wide = of_stream[:, : visit.before[0].numel()].reshape_as(visit.before).double()
    return {"gate_gradient_ratio": float(of_gates.norm() / (_mix(visit).mT @ wide).norm())}


class Predictors(nn.Module):
    """One for each sublayer and gate, in the teacher's form and starting from its weights."""

    totals: Tensor

    def __init__(self, teacher: Gated, group: int) -> None:
        super().__init__()
        self.group = group
        self.sides = nn.ModuleList(copy.deepcopy([teacher.reads, teacher.writes]))
        self.requires_grad_(True)
        # The sum of the teacher's gates over the training steps, which gives the constant.
        self.register_buffer("totals", torch.zeros(2, len(teacher.reads), teacher.streams))

    def forward(self, states: list[Tensor]) -> Tensor:
        """[2, sublayers, N, n], write gates halved, from the state before each sublayer."""
        entries = [states[index - index % self.group] for index in range(len(states))]
        sides: Any = self.sides
        logits = [[gate(x) for gate, x in zip(side, entries, strict=True)] for side in sides]
        return torch.stack([torch.stack(side) for side in logits]).sigmoid()


class GateProbe(TrainingModule):
    """Trains predictors of the gates of a frozen identityHC model, which runs on its own gates."""

    unit = "tokens"

    def __init__(
        self,
        teacher: PreTrainedModel,
        text: Sequences,
        settings: TrainingSettings,
        group: int,
        tokens: int,
    ) -> None:
        residual = residual_of(teacher)
        kinds = isinstance(residual, Gated) and {residual.settings.read, residual.settings.write}
        if not isinstance(residual, Gated) or residual.group > 1 or kinds != {"full"}:
            raise ValueError(
                "The probe needs a model in which each sublayer has its own full gates. "
                "Train it with `residual: identityhc`."
            )
        super().__init__(Predictors(residual, group), settings)
        self.untrained = Predictors(residual, group).requires_grad_(False)
        self.teacher = (teacher.eval().requires_grad_(False),)  # kept out of the checkpoint
        self.text, self.tokens, self.per_example = text, tokens, text.length

    def loss(self, batch: BatchRows) -> Tensor:
        states, gates = self._taught(self.text.training(*batch))
        self.model.totals += gates.mean(2)
        return (self.model(states) - gates).square().mean()

    def validate(self, brief: bool) -> dict[str, float]:
        """Mean absolute errors over ordinary tokens, streams and the offsets from 1."""
        errors = torch.cat(list(self.errors(1 if brief else self.tokens)), dim=3)
        later = [x for x in range(errors.shape[2]) if x % self.model.group]
        means = errors[:, :, later].mean((2, 3))
        return {
            f"{side}_{name}": float(means[row, column])
            for row, name in enumerate(("trained", "frozen", "constant"))
            for column, side in enumerate(_SIDES)
            if self.global_step or name != "constant"  # no gate has been seen yet
        }

    def errors(self, tokens: int) -> Iterator[Tensor]:
        """[3, 2, sublayers, N]: of the predictors, of the teacher's maps, and of the mean gate."""
        constant = self.model.totals[:, :, None] / max(1, self.global_step)
        for batch in self.text.held_out(tokens, self.settings.batch):
            states, gates = self._taught(batch)
            guesses = self.model(states), self.untrained(states), constant
            yield torch.stack([(guess - gates).abs().mean(-1) for guess in guesses])

    @torch.no_grad()
    def _taught(self, batch: Tensor) -> tuple[list[Tensor], Tensor]:
        (teacher,), tokens = self.teacher, batch[:, :-1].to(self.device)
        ordinary = tokens.flatten() != self.text.corpus.end_token
        with tracing(teacher) as visits:
            teacher.base_model(tokens, use_cache=False)
        gates = torch.stack([torch.stack([x.gates.read, x.gates.write / 2]) for x in visits], dim=1)
        return [visit.before[ordinary] for visit in visits], gates[:, :, ordinary]


class _Opaque(torch.autograd.Function):
    """Stands for a sublayer or the final norm. It keeps its input, and has no internals."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.clone(memory_format=torch.contiguous_format)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


def bytes_per_token(scheme: Chosen, width: int, layers: int, device: str) -> float:
    """What a new model's scheme keeps for the backward pass, in bfloat16."""
    config = RetentiaConfig(hidden_size=width, num_hidden_layers=layers)
    residual = RESIDUALS.build(scheme, Residual, config).to(device)
    embeddings = torch.ones(_MEASURED_TOKENS, width, dtype=torch.bfloat16, device=device)
    return saved_bytes(residual, 2 * layers, embeddings) / _MEASURED_TOKENS


def saved_bytes(residual: Residual, sublayers: int, embeddings: Tensor) -> int:
    """As arXiv 2611.05984 counts: sublayer inputs and outputs, states, reads, gates and the sum.

    Each storage counts once and whole. Weights, and what sublayers keep within, are left out.
    """
    storages: dict[int, Tensor] = {}  # holding them keeps an address from being used again

    def keep(tensor: Tensor) -> Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.detach()
        return tensor.detach()

    def run(x: Tensor) -> int:
        storages.clear()
        opaque: Callable[[Tensor], Tensor] = _Opaque.apply
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
            opaque(residual(x.detach().clone().requires_grad_(), [opaque] * sublayers))
        return sum(tensor.untyped_storage().nbytes() for tensor in storages.values())

    # What does not grow with the tokens is weights, or copies of them.
    return run(embeddings.repeat(2, 1)) - run(embeddings)


def rolling_spread(curve: Mapping[int, float], window: int, after: int) -> dict[int, float]:
    """The standard deviation of each `window` points beyond step `after`, by their last step."""
    steps = sorted(step for step in curve if step > after)
    if len(steps) < window:
        raise ValueError(
            f"{len(steps)} steps follow the warm-up of {after}, which is fewer than a `window` of "
            f"{window}. Shorten the window, or train for longer."
        )
    values = numpy.array([curve[step] for step in steps])
    # Each window alone: running sums would lose all precision after a spike.
    ends = range(window, len(steps) + 1)
    return {steps[end - 1]: float(values[end - window : end].std()) for end in ends}
