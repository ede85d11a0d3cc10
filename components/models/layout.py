"""Finds the parts of a decoder, by structure rather than by the model's name."""

from dataclasses import dataclass
from typing import cast

from torch import nn
from transformers import PreTrainedConfig, PreTrainedModel

from retentia.components.models.ffn import (
    FFN,
    Projection,
    count_experts,
    ffn_projections,
    find_projections,
    is_supported,
)

PROJECTIONS = ("gate_proj", "up_proj", "down_proj")
_ATTENTION_KINDS = {"full_attention", "sliding_attention"}
_ATTENTION_NAMES = {name: name for name in ("q_proj", "k_proj", "v_proj", "qkv_proj")}
_ATTENTION_NAMES |= {"c_attn": "qkv_proj", "o_proj": "o_proj", "c_proj": "o_proj"}
# Other shared experts take their width from the routed ones', so those could not be widened.
_MIXTURE_PARTS = {"experts", "router", "gate", "shared_expert", "shared_expert_gate"}
_NORMS_AFTER_FFN = ("post_feedforward_layernorm", "post_mlp_layernorm")


@dataclass(frozen=True)
class Layout:
    """The parts of one model. Of a multimodal one, those of its text model."""

    decoder: nn.Module  # embedding, layers and final norm
    config: PreTrainedConfig  # the decoder's
    layers: tuple[nn.Module, ...]
    ffns: tuple[FFN, ...]
    ffn_paths: tuple[str, ...]  # where each lies within its layer
    norm: nn.Module
    head: nn.Linear
    windows: tuple[int | None, ...]  # each layer's sliding window
    ffn_scale: float | None  # the stream gains this times F(x); None after a norm or a write gate
    logit_scale: float
    logit_softcap: float | None

    def projections(self, layer: int) -> dict[str, Projection]:
        """A layer's matrices under their names in a delta, those of experts aside."""
        return ffn_projections(self.ffns[layer]) | self.attention_projections(layer)

    def attention_projections(self, layer: int) -> dict[str, Projection]:
        """q_proj, k_proj and v_proj, or else qkv_proj; and o_proj."""
        attention = _child(self.layers[layer], "self_attn", "attn")
        return find_projections(cast(nn.Module, attention), _ATTENTION_NAMES)

    def width_setting(self, layer: int) -> str:
        """The config's name for the number of channels in a layer's FFN."""
        if count_experts(self.ffns[layer]) and hasattr(self.config, "moe_intermediate_size"):
            return "moe_intermediate_size"
        return "n_inner" if hasattr(self.config, "n_inner") else "intermediate_size"


def find_layout(model: PreTrainedModel) -> Layout:
    """Raises ValueError for any other architecture. A model on the meta device will do."""
    decoder = getattr(model.base_model, "language_model", model.base_model)
    config, head = cast(PreTrainedConfig, decoder.config), model.get_output_embeddings()

    def unsupported(reason: str) -> ValueError:
        return unsupported_architecture(model.config.model_type, reason)

    layers, norm = _child(decoder, "layers", "h"), _child(decoder, "norm", "ln_f")
    if not isinstance(layers, nn.ModuleList) or norm is None or not isinstance(head, nn.Linear):
        raise unsupported("it is not laid out as Llama or GPT-2 is")
    kinds = getattr(config, "layer_types", None)
    attending = all(_child(layer, "self_attn", "attn") is not None for layer in layers)
    if set(kinds or ()) - _ATTENTION_KINDS or not attending:
        raise unsupported("not all of its layers use full or sliding-window attention")
    if getattr(model.config, "quantization_config", None):
        raise unsupported("its weights are quantised")
    paths = tuple(path for layer in layers if (path := _find_ffn(layer)))
    if len(paths) < len(layers):
        raise unsupported("its FFNs are not gated, plain as GPT-2's, or mixtures as Mixtral's")
    if any(getattr(config, x, 0) for x in ("num_kv_shared_layers", "hidden_size_per_layer_input")):
        raise unsupported("its layers take inputs besides the residual stream")

    window = getattr(config, "sliding_window", None)
    kinds = kinds or ["sliding_attention"] * len(layers)
    gated = (getattr(config, "residual", None) or {}).get("name", "vanilla") != "vanilla"
    gated |= getattr(_child(layers[0], "mlp"), "shares", None) is not None
    indirect = gated or _child(layers[0], *_NORMS_AFTER_FFN) is not None
    outer = model.config  # a multimodal wrapper has its own head, and ignores the text model's cap
    return Layout(
        decoder=decoder,
        config=config,
        layers=tuple(layers),
        ffns=tuple(layer.get_submodule(path) for layer, path in zip(layers, paths, strict=True)),
        ffn_paths=paths,
        norm=norm,
        head=head,
        windows=tuple(window if kind == "sliding_attention" else None for kind in kinds),
        ffn_scale=None if indirect else getattr(layers[0], "residual_multiplier", 1.0),
        logit_scale=(getattr(outer, "logit_scale", None) or 1)
        / getattr(outer, "logits_scaling", 1),
        logit_softcap=getattr(outer, "final_logit_softcapping", None),
    )


def keep_attention_cap(model: PreTrainedModel) -> PreTrainedModel:
    """Gemma 2 caps its attention scores. Transformers 5.17 gives it SDPA, which ignores the cap."""
    capped = getattr(model.config.get_text_config(), "attn_logit_softcapping", None)
    if capped and model.config._attn_implementation == "sdpa":
        model.set_attn_implementation("eager")
    return model


def find_sublayers(model: PreTrainedModel) -> list[nn.Module]:
    """Each layer's sequence mixer and channel mixer, which hold nearly all of its weights."""
    decoder = getattr(model.base_model, "language_model", model.base_model)
    layers = cast(nn.ModuleList, _child(decoder, "layers", "h"))
    names = ("self_attn", "attn"), ("mlp", "block_sparse_moe")
    return [found for layer in layers for each in names if (found := _child(layer, *each))]


def unsupported_architecture(name: str, reason: str) -> ValueError:
    """The error for a model that cannot be edited."""
    return ValueError(
        f"Unsupported architecture '{name}': {reason}. Use a decoder such as Llama, SmolLM, "
        "Mistral, Qwen, Gemma, Phi-3, GPT-2, Mixtral, GPT-OSS or Granite."
    )


def _find_ffn(layer: nn.Module) -> str | None:
    for name, block in layer.named_children():
        if name not in ("mlp", "block_sparse_moe"):
            continue
        if level := getattr(block, "edited", None):  # of a continuum memory system
            return f"{name}.{level}"
        parts = dict(block.named_children())
        if "experts" not in parts:
            return name if is_supported(block) else None
        if set(parts) <= _MIXTURE_PARTS and is_supported(parts["experts"]):
            return f"{name}.experts"
    return None


def _child(module: nn.Module, *names: str) -> nn.Module | None:
    return next((getattr(module, name) for name in names if hasattr(module, name)), None)
