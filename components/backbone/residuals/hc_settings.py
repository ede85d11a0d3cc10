"""The settings of the original hyper-connections."""

from dataclasses import dataclass
from typing import Literal

from retentia.components.naming import Count, Settings


@dataclass(frozen=True)
class HCSettings(Settings):
    """The original hyper-connections (arXiv 2409.19606).

    Args:
        streams: n, the number of residual streams.
        mix: The matrix that mixes the streams. `free` has no constraint.
    """

    streams: Count = 4
    mix: Literal["free", "identity"] = "free"
