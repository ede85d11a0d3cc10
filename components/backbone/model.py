"""The backbone as a Transformers model. Importing this registers it with the Auto classes."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    DynamicCache,
    GenerationMixin,
    PreTrainedModel,
)
from transformers.modeling_outputs import BaseModelOutputWithPast, CausalLMOutputWithPast

from retentia.components.backbone.architecture import (
    CHANNELS,
    MIXERS,
    RESIDUALS,
    TABLES,
    Architecture,
)
from retentia.components.backbone.blocks import Norm, linear
from retentia.components.backbone.interface import (
    ChannelMixer,
    Mixer,
    Reading,
    RecurrentMixer,
    Residual,
    RetentiaConfig,
    Sublayer,
)
from retentia.components.models.context import CACHE
from retentia.components.streaming.levels import own_levels
from retentia.components.streaming.stream import read_stream


class Layer(nn.Module):
    """Two sublayers. Their parts have Llama's names, by which editors and PEFT find them."""

    def __init__(self, config: RetentiaConfig, index: int) -> None:
        super().__init__()
        self.index = index
        self.input_layernorm = Norm(config.hidden_size, config.rms_norm_eps)
        self.self_attn = MIXERS.build(config.part("mixer"), Mixer, config, index)
        self.mlp = CHANNELS.build(config.part("channel"), ChannelMixer, config, index)
        norm = Norm(config.hidden_size, config.rms_norm_eps)
        self.post_attention_layernorm = nn.Identity() if self.mlp.normalises else norm

    def sublayers(self, rows: int, reading: Reading) -> tuple[Sublayer, Sublayer]:
        """For a batch of `rows` sequences, whose tokens they take as one axis."""

        def mix_tokens(u: Tensor) -> Tensor:
            x = self.input_layernorm(u).unflatten(0, (rows, -1))
            return self.self_attn(x, reading).flatten(0, 1)

        def mix_channels(u: Tensor) -> Tensor:
            x = self.post_attention_layernorm(u).unflatten(0, (rows, -1))
            return self.mlp(x).flatten(0, 1)

        return mix_tokens, mix_channels

    def forward(
        self, hidden_states: Tensor, residual: Residual, attention_mask: Any = None, **place: Any
    ) -> Tensor:
        """The stream [B, T, W] after this layer. `place` is the rest of a `Reading`."""
        sublayers = self.sublayers(len(hidden_states), Reading(mask=attention_mask, **place))
        stream = hidden_states.flatten(0, 1)
        for index, sublayer in enumerate(sublayers, 2 * self.index):
            stream = residual.step(index, stream, sublayer)
        return stream.unflatten(0, hidden_states.shape[:2])


class _Pretrained(PreTrainedModel):
    config_class = RetentiaConfig
    base_model_prefix = "model"
    _supports_sdpa = True
    _no_split_modules = ["Layer"]

    def _init_weights(self, module: nn.Module) -> None:
        """Each part draws its own weights when it is built."""


class _FinalNorm(Norm):
    """It takes the stream as the last layer leaves it."""

    def __init__(self, config: RetentiaConfig, collapse: Callable[[Tensor], Tensor]) -> None:
        super().__init__(config.hidden_size, config.rms_norm_eps)
        self.collapse = collapse

    def forward(self, x: Tensor, collapsed: bool = False) -> Tensor:
        return super().forward(x if collapsed else self.collapse(x))


class RetentiaModel(_Pretrained):
    """Embedding, layers and final norm.

    In training the residual scheme runs all sublayers, by its fastest schedule. Otherwise each
    layer is called in turn with the stream, so that hooks and editors see what they expect.
    """

    def __init__(self, config: RetentiaConfig) -> None:
        super().__init__(config)
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        nn.init.normal_(self.embed_tokens.weight, std=config.hidden_size**-0.5)
        self.layers = nn.ModuleList(Layer(config, x) for x in range(config.num_hidden_layers))
        self.recurrent = any(isinstance(x, RecurrentMixer) for x in self.layers.modules())
        with torch.random.fork_rng(devices=[]):  # so one seed gives every scheme the same model
            self.residual = RESIDUALS.build(config.part("residual"), Residual, config)
        self.norm = _FinalNorm(config, self.residual.collapse)
        self.post_init()

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Any = None,
        inputs_embeds: Tensor | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | None = None,
        past_key_values: Any = None,
        paths: Sequence[Tensor] | None = None,
        **unused: Any,
    ) -> BaseModelOutputWithPast:
        """A position of 0 amid a row starts a new document, which sees nothing before it."""
        x = self.embed_tokens(input_ids) if inputs_embeds is None else inputs_embeds
        if torch.is_autocast_enabled(x.device.type):
            x = x.to(torch.get_autocast_dtype(x.device.type))
        cache = past_key_values if cache is None else cache
        use_cache = not self.training if use_cache is None else use_cache
        if cache is None and use_cache and not self.recurrent:
            cache = DynamicCache()
        if getattr(cache, "is_compileable", False):
            raise ValueError("This model takes a dynamic cache, and no static one.")
        documents = None
        if position_ids is None:
            start = 0 if cache is None else cache.get_seq_length()
            position_ids = torch.arange(start, start + x.shape[1], device=x.device)[None]
        elif (position_ids[:, 1:] == 0).any():
            documents = (position_ids == 0).cumsum(1)
        place = {"positions": position_ids, "documents": documents, "cache": cache, "paths": paths}

        streams = []
        if self.training and not (output_hidden_states or self.config.second_order):
            last = self._run_together(x, Reading(mask=attention_mask, **place))
        else:
            stream = self.residual.expand(x.flatten(0, 1)).unflatten(0, x.shape[:2])
            for layer in self.layers:
                streams += [stream] if output_hidden_states else []
                stream = layer(stream, self.residual, attention_mask, **place)
            last = self.norm(stream)
        hidden = (*map(self.residual.collapse, streams), last) if output_hidden_states else None
        outputs = {"last_hidden_state": last, "hidden_states": hidden, CACHE: cache}
        return BaseModelOutputWithPast(**outputs)

    def _run_together(self, x: Tensor, reading: Reading) -> Tensor:
        layers = cast(list[Layer], self.layers)
        sublayers = [each for layer in layers for each in layer.sublayers(len(x), reading)]
        return self.norm(self.residual(x.flatten(0, 1), sublayers), collapsed=True).view_as(x)


class RetentiaForCausalLM(_Pretrained, GenerationMixin):
    """With a recurrent mixer or a CMS it is stateful, and its cache is a `Stream`."""

    _tied_weights_keys = {"lm_head.weight": "model.embed_tokens.weight"}

    def __init__(self, config: RetentiaConfig) -> None:
        super().__init__(config)
        self.model = RetentiaModel(config)
        self.lm_head = linear(config.hidden_size, config.vocab_size)
        self.levels = own_levels(self.model.layers)
        self.stateful = self.model.recurrent or self.levels is not None
        self.post_init()

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Any = None,
        past_key_values: Any = None,
        labels: Tensor | None = None,
        logits_to_keep: int | Tensor = 0,
        **options: Any,
    ) -> CausalLMOutputWithPast:
        run: Any = read_stream if self.stateful else RetentiaForCausalLM.forward_plainly
        cache = past_key_values if cache is None else cache
        options |= {"cache": cache, "labels": labels, "logits_to_keep": logits_to_keep}
        return run(self, input_ids, attention_mask, position_ids, **options)

    def forward_plainly(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: Any = None,
        labels: Tensor | None = None,
        logits_to_keep: int | Tensor = 0,
        **options: Any,
    ) -> CausalLMOutputWithPast:
        """One pass through the layers, in which a CMS learns nothing."""
        read = self.model(input_ids, attention_mask, position_ids, cache, **options)
        kept = slice(-logits_to_keep, None) if isinstance(logits_to_keep, int) else logits_to_keep
        logits = self.lm_head(read.last_hidden_state[:, kept])
        loss = None
        if labels is not None:
            loss = self.loss_function(logits, labels, self.config.vocab_size, **options)
        outputs = {"hidden_states": read.hidden_states, CACHE: read.get(CACHE)}
        return CausalLMOutputWithPast(loss=loss, logits=logits, **outputs)


def build_model(
    architecture: Architecture, vocabulary: int, end_token: int | None = None, seed: int = 0
) -> RetentiaForCausalLM:
    """A new model in float32, in training mode. Torch's generator is left as it was."""
    for role in TABLES:
        module, own, _ = getattr(architecture, role).name.partition(":")
        if own:
            importlib.import_module(module)
    tokens = {"vocab_size": vocabulary, "eos_token_id": end_token, "pad_token_id": end_token}

    def build(ffn_width: int | None) -> RetentiaForCausalLM:
        described: dict[str, Any] = architecture.config_fields() | tokens
        described["intermediate_size"] = ffn_width or described["intermediate_size"]
        return RetentiaForCausalLM(RetentiaConfig(**described))

    ffn_width = architecture.ffn_width
    with torch.random.fork_rng(devices=[]):
        if architecture.parameters:
            with torch.device("meta"):
                least, next_least = (build(width).num_parameters() for width in (1, 2))
            if architecture.parameters < least or least == next_least:
                raise ValueError(
                    f"No width of a dense FFN gives {architecture.parameters} `parameters`: this "
                    f"model has {least} without one."
                )
            ffn_width = 1 + round((architecture.parameters - least) / (next_least - least))
        torch.manual_seed(seed)
        return build(ffn_width)


def idle_parts(model: nn.Module, length: int) -> Iterator[str]:
    """A remark on each part that cannot learn in context within sequences of this length."""
    mixer = (getattr(model.config, "mixer", None) or {}).get("options", {})
    if mixer.get("read") == "chunk" and mixer.get("chunk", 0) >= length:
        yield (
            f"All {length} tokens lie within one `chunk` of {mixer['chunk']}, so nothing "
            "that the mixer writes is ever read. Lower `chunk`, or set `read: token`."
        )
    levels = getattr(model, "levels", None)
    if levels and (idle := [str(x) for x in levels.settings.periods if x >= length]):
        yield (
            f"Within {length} tokens, the CMS takes no step at the periods {', '.join(idle)}. "
            "Those levels are trained as plain FFNs."
        )


AutoConfig.register(RetentiaConfig.model_type, RetentiaConfig, exist_ok=True)
AutoModel.register(RetentiaConfig, RetentiaModel, exist_ok=True)
AutoModelForCausalLM.register(RetentiaConfig, RetentiaForCausalLM, exist_ok=True)
