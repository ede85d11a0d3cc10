"""The settings of `locft`. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.editing.baselines.ft_m_settings import FtMSettings
from retentia.components.naming import Count, Weight


@dataclass(frozen=True)
class LocFtSettings(FtMSettings):
    """LocFT-BF (arXiv 2509.22072) fine-tunes one down projection on all the facts so far.

    The published method is `edit.batch`. Under `edit.sequential`, each edit trains on all the facts
    that still stand. So its cost grows with their number, and it sees earlier records as no true
    sequence would. Each edit's delta is a whole matrix. Nothing guards other knowledge.

    Args:
        batch: Records per step.
    """

    layer: int | str = "10%"
    stop_loss: Weight = 0.01
    batch: Count = 100
