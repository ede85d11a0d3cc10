"""A model's context: how many tokens fit, and whether it is held as keys and values or as a state.

A stateful model, which has a recurrent mixer or a CMS, reads row by row and shares no prefix.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel
from transformers.modeling_outputs import CausalLMOutputWithPast

# What a model's output calls its cache; Transformers renamed it.
CACHE = "cache" if hasattr(CausalLMOutputWithPast, "cache") else "past_key_values"
_STATE_BYTES = 2**31


def cache_argument(model: nn.Module) -> str:
    """What `forward` calls its cache; Transformers renamed it."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"


def window_size(model: PreTrainedModel) -> int | None:
    """None where its config sets no limit."""
    return getattr(model.config.get_text_config(), "max_position_embeddings", None)


def check_window(model: PreTrainedModel, label: str, length: int) -> None:
    """Refuse `length` tokens if they are too many. `label` names them, such as "Record 3"."""
    if (window := window_size(model)) and length > window:
        raise ValueError(
            f"{label} takes {length} tokens, but the model's window holds {window}. "
            "Shorten it, or use a model with a longer window."
        )


def is_stateful(model: PreTrainedModel) -> bool:
    return getattr(model, "stateful", False)


def plain_method(model: PreTrainedModel) -> Callable[..., Any]:
    """Its forward pass on plain rows, in which a CMS takes no step."""
    return partial(getattr(type(model), "forward_plainly", type(model).forward), model)


def most_rows(model: PreTrainedModel, otherwise: int) -> int:
    """In one batch. Each row of a model with a CMS has its own copy of the levels."""
    levels = getattr(model, "levels", None)
    return min(otherwise, max(1, _STATE_BYTES // levels.bytes_per_row())) if levels else otherwise


def read_prompts(model: PreTrainedModel, prompts: Sequence[Sequence[int]]) -> Any:
    """The model's state after `prompts`, a row each."""
    rows = [torch.tensor([-1, *prompt], device=model.device) for prompt in prompts]
    tokens = pad_sequence(rows, batch_first=True, padding_value=-1, padding_side="left")
    return model(tokens.clamp(min=0), tokens >= 0, use_cache=True, logits_to_keep=1)[CACHE]
