"""What a decoder is made of, and its parts by name. Importing this does not import torch.

Only the selected parts' code enters a stage's key.
"""

from dataclasses import asdict, dataclass, field
from typing import Any

from retentia.components.naming import Chosen, Count, Entry, Settings, Table, entry

_PACKAGE = "retentia.components.backbone"
_ONLY_HEADS = f"{_PACKAGE}.mixers.head_settings:HeadSettings"
_NO_SETTINGS = f"{_PACKAGE}.architecture:NoSettings"

MIXERS = Table(
    "mixer",
    {
        "attention": entry("backbone.mixers.attention", "Attention"),
        "mla": entry("backbone.mixers.mla", "LatentAttention"),
        "hope": entry("backbone.mixers.hope", "SelfModifying"),
        "titans": entry("backbone.mixers.titans", "Titans"),
        "linear-attention": entry("backbone.mixers.linear", "LinearAttention"),
        "deltanet": entry("backbone.mixers.linear", "DeltaNet"),
        "comba": entry("backbone.mixers.linear", "Comba"),
        "rwkv7": Entry(f"{_PACKAGE}.mixers.rwkv:RWKV7", _ONLY_HEADS),
        "lstm": entry("backbone.mixers.lstm", "LSTM"),
        "srwm": Entry(f"{_PACKAGE}.mixers.srwm:SRWM", _ONLY_HEADS),
    },
)
CHANNELS = Table(
    "channel mixer",
    {
        "swiglu": Entry(f"{_PACKAGE}.blocks:SwiGLU", _NO_SETTINGS),
        "moe": entry("backbone.channels.moe", "Mixture"),
        "cms": entry("backbone.channels.cms", "Continuum"),
    },
)
RESIDUALS = Table(
    "residual scheme",
    {
        "vanilla": Entry(f"{_PACKAGE}.blocks:Vanilla", _NO_SETTINGS),
        "hc": entry("backbone.residuals.hc", "HC"),
        "mhc": entry("backbone.residuals.gated", "Gated", "MHC"),
        "identityhc": entry("backbone.residuals.gated", "Gated", "IdentityHC"),
        "simplehc": entry("backbone.residuals.gated", "Gated", "SimpleHC"),
    },
)
TABLES = {"mixer": MIXERS, "channel": CHANNELS, "residual": RESIDUALS}


@dataclass(frozen=True)
class NoSettings:
    """It has no options."""


@dataclass(frozen=True)
class Architecture(Settings):
    """A part's settings may have `describe(width, layers)`.

    That raises ValueError for sizes that do not fit, and returns what to add to the config.
    """

    width: Count = 128  # C
    layers: Count = 4  # each is a sequence mixer and then a channel mixer
    ffn_width: Count | None = None  # by default 8/3 of the width, rounded up to a multiple of 16
    mixer: Chosen = field(default_factory=lambda: Chosen("attention"))
    channel: Chosen = field(default_factory=lambda: Chosen("swiglu"))
    residual: Chosen = field(default_factory=lambda: Chosen("vanilla"))
    tie_embeddings: bool = False
    parameters: Count | None = None  # in place of `ffn_width`, which is then chosen to give so many

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.parameters and self.ffn_width:
            raise ValueError("Give `ffn_width` or `parameters`, since each decides the other.")
        if (
            self.ffn_width
            and self.channel.name == "moe"
            and not self.channel.options.get("dense_layers")
        ):
            raise ValueError("`ffn_width` is a dense FFN's. Give the option `width` of `moe`.")
        self.config_fields()

    def config_fields(self) -> dict[str, Any]:
        """Defaults are written out, so that a stored model stays as it is if one changes."""
        described: dict[str, Any] = {
            "hidden_size": self.width,
            "num_hidden_layers": self.layers,
            "intermediate_size": self.ffn_width or -(-self.width // 6) * 16,
            "tie_word_embeddings": self.tie_embeddings,
        }
        for role, table in TABLES.items():
            chosen = getattr(self, role)
            settings = table.settings(chosen)
            options = dict(chosen.options) if settings is None else asdict(settings)
            described[role] = {"name": chosen.name, "options": options}
            if hasattr(settings, "describe"):
                described |= settings.describe(self.width, self.layers)
        return described
