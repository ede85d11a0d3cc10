"""One optimizer for a whole model, from a name in the table."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from retentia.components.naming import Chosen
from retentia.components.optimizers.table import OPTIMIZERS, AdamWSettings

_OUTER = ("lm_head", "classifier", "router", "gate")  # linear maps that are no hidden matrices


def build_optimizer(
    model: nn.Module,
    chosen: Chosen,
    lr: float,
    weight_decay: float,
    matrices: Sequence[Tensor] | None = None,  # by default the hidden ones
) -> Optimizer:
    """A class with `takes_matrices` gets the hidden matrices, and AdamW the other weights.

    Vectors, such as biases, gains and scales, do not decay. An optimizer with a method `watch` is
    shown the model, to attach its hooks.
    """
    kind, settings = OPTIMIZERS.find(chosen.name, Optimizer), OPTIMIZERS.settings(chosen)
    given = dict(chosen.options) if settings is None else asdict(settings)
    common: dict[str, Any] = {"lr": lr, "weight_decay": weight_decay}
    options = common | {name: value for name, value in given.items() if value is not None}
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    if not getattr(kind, "takes_matrices", False):
        fastest = _fastest(weights) if kind is AdamW else {}
        return _watching(kind(_by_decay(weights), **options, **fastest), model)
    matrices = hidden_matrices(model) if matrices is None else matrices
    if not matrices:
        raise ValueError(
            f"The optimizer '{chosen.name}' trains hidden matrices, and this model has none. "
            "Use adamw."
        )
    own = _watching(kind(matrices, **options), model)
    taken = set(map(id, matrices))
    others = _by_decay([weight for weight in weights if id(weight) not in taken])
    if not others:
        return own
    adamw = AdamW(others, **common, **asdict(AdamWSettings()), **_fastest(weights))
    return Combined([own, adamw])


def hidden_matrices(model: nn.Module) -> list[Tensor]:
    """The weights of linear maps within the model, and stacks of experts."""
    found = []
    for path, module in model.named_modules():
        name = path.rpartition(".")[2]
        is_linear = isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D"  # GPT-2's
        rank = 3 if name == "experts" else 2 if is_linear and name not in _OUTER else None
        found += [x for x in module.parameters(recurse=False) if x.ndim == rank and x.requires_grad]
    return found


class Combined(Optimizer):
    """Several optimizers as one, which holds their groups and their state."""

    def __init__(self, parts: Sequence[Optimizer]) -> None:
        super().__init__([group for part in parts for group in part.param_groups], {})
        self.parts = parts
        self._share()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        for part in self.parts:
            part.step()
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        for part in self.parts:
            part.zero_grad(set_to_none)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)  # it replaces the groups and the state
        self._share()

    def _share(self) -> None:
        groups = iter(self.param_groups)
        for part in self.parts:
            part.param_groups, part.state = [next(groups) for _ in part.param_groups], self.state


def _watching(optimizer: Optimizer, model: nn.Module) -> Optimizer:
    if hasattr(optimizer, "watch"):
        optimizer.watch(model)
    return optimizer


def _by_decay(weights: Sequence[Tensor]) -> list[dict[str, Any]]:
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in weights if weight.ndim > 1]},
        {"params": [weight for weight in weights if weight.ndim <= 1], "weight_decay": 0.0},
    ]
    return [group for group in groups if group["params"]]


def _fastest(weights: Sequence[Tensor]) -> dict[str, Any]:
    return {"fused": True} if weights[0].device.type in ("cpu", "cuda") else {}
