"""The backbone's Transformers config."""

import sys
from typing import Any, Literal

from transformers import PreTrainedConfig

from retentia.components.backbone.tables import TABLES
from retentia.components.naming import Chosen
from retentia.components.versioned import check_format

FORMAT = 1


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
