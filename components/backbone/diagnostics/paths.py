"""How strongly a residual scheme carries signals forward, and gradients back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from retentia.components.backbone.diagnostics.tracing import Visit, tracing


@dataclass(frozen=True)
class Paths:
    # [j, k]: the largest |read_jᵀ M_(j-1) … M_(k+1) write_k| over tokens, for k < j; else 0
    coefficients: Tensor
    sublayers: list[dict[str, float]]


def measure_paths(model: Any, tokens: Tensor) -> Paths:
    """On one batch [B, T + 1], with a backbone in eval mode. A CMS takes no steps."""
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
