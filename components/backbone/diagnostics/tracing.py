"""Records what passes through a backbone's residual scheme, sublayer by sublayer."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from transformers import PreTrainedModel

from retentia.components.backbone.interface import Sublayer
from retentia.components.backbone.residuals.streams import Gates, HyperConnection
from retentia.components.backbone.residuals.vanilla import Vanilla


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
