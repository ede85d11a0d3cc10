"""What the settings of all mixers with heads share."""

from dataclasses import dataclass
from typing import Any

from retentia.components.naming import Count, Settings


@dataclass(frozen=True)
class HeadSettings(Settings):
    """A mixer that works in several heads.

    Args:
        heads: The number of heads.
        head_size: By default the model's width over `heads`.
    """

    heads: Count = 4
    head_size: Count | None = None

    def size(self, width: int) -> int:
        """Of one head."""
        if self.head_size is None and width % self.heads:
            raise ValueError(
                f"The width {width} does not divide into {self.heads} heads. "
                "Change either, or give a `head_size`."
            )
        return self.head_size or width // self.heads

    def describe(self, width: int, layers: int) -> dict[str, Any]:
        self.size(width)
        return {}
