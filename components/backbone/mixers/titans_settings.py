"""The settings of Titans."""

from dataclasses import dataclass

from retentia.components.backbone.mixers.memory_settings import MemorySettings, Moment, Rule


@dataclass(frozen=True)
class TitansSettings(MemorySettings):
    """Titans (arXiv 2501.00663): one memory behind fixed projections.

    Args:
        momentum: Where each token's momentum gate starts. 0 leaves momentum out.
    """

    rule: Rule = "delta"
    read: Moment = "written"
