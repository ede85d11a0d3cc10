"""Reads and replaces a layer's weights: single projections, and any supported FFN as G, U and D.

gated     D [act(G x) ⊙ U x]; Phi-3 and Granite 4 keep G above U in one matrix
plain     D act(U x), as in GPT-2
experts   a gated FFN for each of E experts, stacked. They are called with x [T, d] and its
          routing: the experts that each token goes to, and their weights, both [T, A].
"""

import inspect
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from transformers.pytorch_utils import Conv1D

FFN = nn.Module  # a layer's dense FFN, or its experts without their router

_NAMES = {name: name for name in ("gate_proj", "up_proj", "gate_up_proj", "down_proj")}
_NAMES |= {"w1": "gate_proj", "w3": "up_proj", "input_linear": "gate_up_proj"}
_NAMES |= dict.fromkeys(("c_fc", "fc_in", "fc1", "dense_h_to_4h"), "up_proj")
_NAMES |= dict.fromkeys(
    ("c_proj", "fc_out", "fc2", "dense_4h_to_h", "w2", "output_linear"), "down_proj"
)
_FORMS = (
    {"gate_proj", "up_proj", "down_proj"},
    {"gate_up_proj", "down_proj"},
    {"up_proj", "down_proj"},
)
_ACTIVATIONS = ("act_fn", "activation_fn", "act", "activation")
WIDTHS = ("intermediate_size", "intermediate_dim", "expert_dim")  # a module's own notes of d_ff
_SILU = nn.SiLU()


@dataclass(frozen=True)
class Projection:
    """y = W x + b, whichever way round its module stores W.

    It holds no weight itself, so it stays valid when an edit is merged.
    """

    module: nn.Linear | Conv1D  # takes [..., in] and gives [..., out]

    @property
    def weight(self) -> Tensor:
        """W [out, in], a view of the parameter."""
        weight = self.module.weight
        return weight.T if isinstance(self.module, Conv1D) else weight

    @property
    def bias(self) -> Tensor | None:
        return self.module.bias

    def replace(self, weight: Tensor, bias: Tensor | None = None) -> None:
        """Give the module a new W [out, in], and a new b if there is one, of any size."""
        module = self.module
        if isinstance(module, Conv1D):
            module.nf, module.nx = weight.shape
            weight = weight.T
        else:
            module.out_features, module.in_features = weight.shape
        replace_parameter(module, "weight", weight)
        if bias is not None:
            replace_parameter(module, "bias", bias)


def find_projections(owner: nn.Module, names: dict[str, str]) -> dict[str, Projection]:
    """Those of `owner`'s children that `names` lists, under the names that it maps them to."""
    children = {name: getattr(owner, own) for own, name in names.items() if hasattr(owner, own)}
    return {
        name: Projection(x) for name, x in children.items() if isinstance(x, nn.Linear | Conv1D)
    }


def replace_parameter(module: nn.Module, name: str, values: Tensor) -> None:
    """The old parameter is left as it is, for whoever wants to put it back."""
    old = module.get_parameter(name)
    values = values.to(old.dtype).contiguous()
    setattr(module, name, nn.Parameter(values, requires_grad=old.requires_grad))


class Matrix(NamedTuple):
    """G, U or D. Those of experts have a first axis E."""

    weight: Tensor  # [..., out, in]
    bias: Tensor | None  # [..., out]


def is_supported(ffn: FFN) -> bool:
    """Whether it has one of the three forms, and no matrices besides."""
    owners = {name.split(".")[0].removesuffix("_bias") for name, _ in ffn.named_parameters()}
    owners -= {*_ACTIVATIONS}  # Apertus trains its activation
    if count_experts(ffn):
        return owners == {"gate_up_proj", "down_proj"} and hasattr(ffn, "is_concatenated")
    found = ffn_projections(ffn)
    _, *others = inspect.signature(ffn.forward).parameters  # MPT's adds the residual itself
    formed = set(found) in _FORMS and len(found) == len(owners) and "residual" not in others
    return formed and activation_of(ffn) is not None


@torch.no_grad()
def takes_channels(ffn: FFN) -> bool:
    """Whether it computes just what its form says, so that a new channel adds just its own term.

    Gemma 3n's lower FFNs do not: they keep the gates that stand out among all of them.
    """
    matrices = read_matrices(ffn)
    like = matrices["up_proj"].weight
    if count_experts(ffn) or like.is_meta:
        return True
    x = torch.randn(1, 2, like.shape[1], generator=torch.Generator().manual_seed(0)).to(like)
    read = {name: linear(x, *matrix) for name, matrix in matrices.items() if name != "down_proj"}
    channels = activate(ffn, read.get("gate_proj"), read["up_proj"])
    formed = linear(channels, *matrices["down_proj"]).float()
    return not (ffn(x).to(formed) - formed).norm() > 0.02 * formed.norm()


def check_channels(ffn: FFN) -> None:
    if not takes_channels(ffn):
        raise ValueError(
            f"A layer's {type(ffn).__name__} sparsifies or scales its channels, so none can be "
            "added to it. Choose higher `layers`, or use synaptic."
        )


@torch.no_grad()
def shuts(ffn: FFN) -> bool:
    """Whether a channel adds nothing where its gate is far below zero."""
    matrices = read_matrices(ffn)
    shut = matrices["up_proj"].weight.new_full((1, 1), -64)
    return activate(ffn, shut if "gate_proj" in matrices else None, shut).abs().item() <= 1e-3


def check_shuts(ffn: FFN, editor: str) -> None:
    """For the editors whose channels are keys, which must add nothing where they are negative."""
    if not shuts(ffn):
        raise ValueError(
            f"`{editor}` needs FFN channels that can be shut, and this model's activation is not "
            "zero for negative inputs. Use the editor structural or synaptic."
        )


def count_experts(ffn: FFN) -> int:
    """E, or 0 for a dense FFN."""
    stacked = getattr(ffn, "down_proj", None)
    return len(stacked) if isinstance(stacked, Tensor) else 0


def count_channels(ffn: FFN) -> int:
    """d_ff, of one expert if it has experts."""
    return read_matrices(ffn)["down_proj"].weight.shape[-1]


def ffn_projections(ffn: FFN) -> dict[str, Projection]:
    """The matrices that are modules, which those of experts are not."""
    return find_projections(ffn, _NAMES)


def activate(ffn: FFN, gate: Tensor | None, up: Tensor) -> Tensor:
    """The channels [..., k] from G x and U x, by the FFN's own rule. A plain FFN has no G."""
    if gate is not None and count_experts(ffn):
        experts: Any = ffn  # GPT-OSS clamps both and shifts U x
        return experts._apply_gate(_fuse(ffn, gate, up, -1))
    activation = activation_of(ffn)
    return activation(up) if gate is None else activation(gate) * up


def activation_of(ffn: FFN) -> Any:
    """Its element-wise function. None for experts with a rule of their own, as GPT-OSS's."""
    unnamed = _SILU if hasattr(ffn, "w3") else None  # LFM2 calls the function itself
    return next((getattr(ffn, name) for name in _ACTIVATIONS if hasattr(ffn, name)), unnamed)


def read_matrices(ffn: FFN) -> dict[str, Matrix]:
    """Views of the weights, under gate_proj (unless the FFN is plain), up_proj and down_proj."""
    stored = {name: Matrix(x.weight, x.bias) for name, x in ffn_projections(ffn).items()}
    for name in ("gate_up_proj", "down_proj") if count_experts(ffn) else ():
        weight = _turned(ffn, ffn.get_parameter(name))
        stored[name] = Matrix(weight, getattr(ffn, f"{name}_bias", None))
    if "gate_up_proj" not in stored:
        return stored
    weight, bias = stored["gate_up_proj"]
    half = weight.shape[-2] // 2
    halves = (slice(half), slice(half, None))
    rows = halves if _concatenated(ffn) else (slice(0, None, 2), slice(1, None, 2))
    gate, up = (Matrix(weight[..., x, :], None if bias is None else bias[..., x]) for x in rows)
    return {"gate_proj": gate, "up_proj": up, "down_proj": stored["down_proj"]}


def replace_matrices(ffn: FFN, matrices: dict[str, Matrix]) -> None:
    """The reverse of `read_matrices`, for any number of channels."""
    projections = ffn_projections(ffn)
    if count_experts(ffn) or "gate_up_proj" in projections:
        gate, up = matrices["gate_proj"], matrices["up_proj"]
        bias = None if gate.bias is None or up.bias is None else _fuse(ffn, gate.bias, up.bias, -1)
        fused = Matrix(_fuse(ffn, gate.weight, up.weight, -2), bias)
        matrices = {"gate_up_proj": fused, "down_proj": matrices["down_proj"]}
    for name, (weight, bias) in matrices.items():
        if projections:
            projections[name].replace(weight, bias)
            continue
        replace_parameter(ffn, name, _turned(ffn, weight))
        if bias is not None:
            replace_parameter(ffn, f"{name}_bias", bias)
    for name in WIDTHS:
        if hasattr(ffn, name):
            vars(ffn)[name] = count_channels(ffn)


def _fuse(ffn: FFN, gate: Tensor, up: Tensor, axis: int) -> Tensor:
    if _concatenated(ffn):
        return torch.cat([gate, up], axis)
    return torch.stack([gate, up], axis).flatten(axis - 1, axis)


def _concatenated(ffn: FFN) -> bool:
    """G comes before U. In GPT-OSS their rows alternate."""
    return getattr(ffn, "is_concatenated", True)


def _turned(ffn: FFN, weight: Tensor) -> Tensor:
    """GPT-OSS and Llama 4 store their experts as [E, in, out]."""
    return weight.mT if getattr(ffn, "is_transposed", hasattr(ffn, "expert_dim")) else weight
