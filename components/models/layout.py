"""Finds the parts of a Llama-style decoder, by structure rather than by the model's name."""

from dataclasses import dataclass
from typing import Protocol, cast

from torch import Tensor, nn
from transformers import PreTrainedModel

PROJECTIONS = ("gate_proj", "up_proj", "down_proj")
_ATTENTION_KINDS = {"full_attention", "sliding_attention"}


class GatedFFN(Protocol):
    """F(x) = D [act(G x) ⊙ U x], under the names that Transformers uses."""

    gate_proj: nn.Linear
    up_proj: nn.Linear
    down_proj: nn.Linear
    act_fn: nn.Module

    def __call__(self, x: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Layout:
    """The parts of one model."""

    decoder: nn.Module  # embedding, layers and final norm
    layers: tuple[nn.Module, ...]
    norm: nn.Module
    head: nn.Linear
    windows: tuple[int | None, ...]  # each layer's sliding window
    logit_scale: float
    logit_softcap: float | None

    @property
    def ffns(self) -> tuple[GatedFFN, ...]:
        return tuple(cast(GatedFFN, layer.mlp) for layer in self.layers)


def find_layout(model: PreTrainedModel) -> Layout:
    """Raises ValueError for any other architecture. A model on the meta device will do."""
    config, decoder, head = model.config, model.base_model, model.get_output_embeddings()

    def unsupported(reason: str) -> ValueError:
        return unsupported_architecture(config.model_type, reason)

    layers, norm = getattr(decoder, "layers", None), getattr(decoder, "norm", None)
    if not isinstance(layers, nn.ModuleList) or norm is None or not isinstance(head, nn.Linear):
        raise unsupported("it is not laid out as Llama is")
    kinds = getattr(config, "layer_types", None)
    if set(kinds or ()) - _ATTENTION_KINDS or not all(hasattr(x, "self_attn") for x in layers):
        raise unsupported("not all of its layers use full or sliding-window attention")
    if not all(_is_gated(getattr(layer, "mlp", None)) for layer in layers):
        raise unsupported("its FFNs are not dense, with separate gate, up and down projections")
    if any(getattr(config, x, 0) for x in ("num_kv_shared_layers", "hidden_size_per_layer_input")):
        raise unsupported("its layers take inputs besides the residual stream")
    if getattr(config, "quantization_config", None):
        raise unsupported("its weights are quantised")

    window = getattr(config, "sliding_window", None)
    kinds = kinds or ["sliding_attention"] * len(layers)
    scale = (getattr(config, "logit_scale", None) or 1) / getattr(config, "logits_scaling", 1)
    return Layout(
        decoder=decoder,
        layers=tuple(layers),
        norm=norm,
        head=head,
        windows=tuple(window if kind == "sliding_attention" else None for kind in kinds),
        logit_scale=scale,
        logit_softcap=getattr(config, "final_logit_softcapping", None),
    )


def unsupported_architecture(name: str, reason: str) -> ValueError:
    """The error for a model that cannot be edited."""
    return ValueError(
        f"Unsupported architecture '{name}': {reason}. Use a Llama-style decoder with gated "
        "FFNs, such as Llama, SmolLM, Mistral, Qwen or Gemma."
    )


def _is_gated(ffn: nn.Module | None) -> bool:
    if ffn is None or not hasattr(ffn, "act_fn"):
        return False
    owners = {name.split(".")[0] for name, _ in ffn.named_parameters()}
    return owners == set(PROJECTIONS) and all(
        isinstance(getattr(ffn, name), nn.Linear) for name in PROJECTIONS
    )
