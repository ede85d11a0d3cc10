"""The backbone's Transformers config, and what it asks of the parts that are built from it."""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedConfig

from retentia.components.backbone.architecture import TABLES
from retentia.components.naming import Chosen
from retentia.components.versioned import check_format

FORMAT = 3  # before 2, Comba has another rule; before 3, the rates of a CMS are fixed


class RetentiaConfig(PreTrainedConfig):
    """Widths and depth go by Llama's names. Each part is {"name": ..., "options": {...}}."""

    model_type = "retentia"
    keys_to_ignore_at_inference = ["cache", "past_key_values"]

    format: int = FORMAT
    vocab_size: int = 257
    hidden_size: int = 128
    intermediate_size: int = 352
    num_hidden_layers: int = 4
    rms_norm_eps: float = 1e-6
    tie_word_embeddings: bool = False
    use_cache: bool = True
    second_order: bool = False  # its backward pass is differentiated too, which no kernel allows
    bos_token_id: int | None = None
    eos_token_id: int | None = None
    pad_token_id: int | None = None
    mixer: dict[str, Any] | None = None
    channel: dict[str, Any] | None = None
    residual: dict[str, Any] | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        check_format("This model", self.format, FORMAT)
        super().__post_init__(**kwargs)

    @property
    def memory_backend(self) -> Literal["auto", "pytorch"]:
        return "pytorch" if self.second_order else "auto"

    def part(self, role: str) -> Chosen:
        """A config can come from anyone, so it never causes a module of its choice to run."""
        table = TABLES[role]
        chosen = Chosen(**getattr(self, role) or {"name": next(iter(table.entries))})
        module, own, _ = chosen.name.partition(":")
        if own and module not in sys.modules:
            raise ValueError(
                f"This model's {table.noun} is '{chosen.name}', which is not part of Retentia. "
                f"If you trust the module '{module}', import it before you load the model."
            )
        return chosen


Sublayer = Callable[[Tensor], Tensor]  # F: [N, C] -> [N, C], with its norm and no residual add
State = dict[str, Tensor]  # with the rows as first axis; replace a tensor, and never write to it
States = dict[str, State]  # by any name; one that is new is empty


@dataclass(frozen=True)
class Reading:
    """Where the T tokens of one call stand."""

    positions: Tensor  # [B or 1, T]
    # None; or [B, S], false at padding; or [B, 1, T, S] to use as it is; or a prefix tree's blocks
    mask: Any = None
    documents: Tensor | None = None  # [B or 1, T]: each token's, where a row holds several
    cache: Any = None  # Transformers' cache
    paths: Sequence[Tensor] | None = None  # in a prefix tree: the tokens of each sequence


class Mixer(nn.Module):
    """A sequence mixer, built as `mixer(config, layer, **options)`. It must be causal."""

    def forward(self, x: Tensor, reading: Reading) -> Tensor:
        """[B, T, C] from the normalised input [B, T, C]."""
        raise NotImplementedError


class RecurrentMixer(Mixer):
    """One with a state in place of keys and values. It never meets padding or a second document."""

    def __init__(self, layer: int) -> None:
        super().__init__()
        self.layer = layer

    def scan(self, x: Tensor, states: States, position: int) -> Tensor:
        """[B, T, C] for the tokens from `position` on. `states` is brought up to their end."""
        raise NotImplementedError

    def forward(self, x: Tensor, reading: Reading) -> Tensor:
        if reading.paths is not None:  # a tree's sequences are read as rows
            nodes = pad_sequence(list(reading.paths), batch_first=True, padding_value=-1)
            slots = torch.arange(nodes.numel()).view_as(nodes)[nodes >= 0]
            first = slots.new_empty(x.shape[1]).scatter_reduce(
                0, nodes[nodes >= 0], slots, "amin", include_self=False
            )
            return self.scan(x[0, nodes], defaultdict(dict), 0).flatten(0, 1)[None, first]
        if reading.cache is None and reading.mask is None and reading.documents is None:
            return self.scan(x, defaultdict(dict), 0)
        if not hasattr(reading.cache, "states"):
            raise ValueError(
                "This needs a model whose context is attention's keys and values, and this one "
                "has a recurrent mixer. Use another model, or another method."
            )
        return self.scan(x, reading.cache.states[self.layer], reading.cache.position)


class ChannelMixer(nn.Module):
    """Built as `mixer(config, layer, **options)`."""

    normalises = False  # whether it takes its input as it is, and has norms of its own

    def forward(self, x: Tensor) -> Tensor:
        """[B, T, C] from the normalised input [B, T, C]."""
        raise NotImplementedError


class Residual(nn.Module):
    """A residual scheme for the whole depth, built as `scheme(config, **options)`.

    Between sublayers its state is one tensor, the stream [N, W], so that editors can stop and go
    on at any layer. Training calls `forward`, which may take a faster way to the same result.
    """

    def expand(self, x: Tensor) -> Tensor:
        """The stream, from the embeddings [N, C]."""
        return x

    def step(self, index: int, stream: Tensor, sublayer: Sublayer) -> Tensor:
        """The stream after sublayer `index`."""
        raise NotImplementedError

    def collapse(self, stream: Tensor) -> Tensor:
        """[..., C] for the final norm."""
        return stream

    def forward(self, x: Tensor, sublayers: Sequence[Sublayer]) -> Tensor:
        stream = self.expand(x)
        for index, sublayer in enumerate(sublayers):
            stream = self.step(index, stream, sublayer)
        return self.collapse(stream)
