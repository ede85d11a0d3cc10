"""The settings of the original hyper-connections."""

from dataclasses import dataclass
from typing import Literal

from retentia.components.naming import check_positive


@dataclass(frozen=True)
class HCSettings:
    """The original hyper-connections (arXiv 2409.19606).

    Args:
        streams: n, the number of residual streams.
        mix: The matrix that mixes the streams. `free` has no constraint.
    """

    streams: int = 4
    mix: Literal["free", "identity"] = "free"

    def __post_init__(self) -> None:
        check_positive(self, "streams")
