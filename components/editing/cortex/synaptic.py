"""The editor `synaptic`: Cortex (arXiv 2610.20399) with low-rank products on the FFN's matrices."""

from retentia.components.cortex.writes.synaptic import SynapticWrite
from retentia.components.editing.cortex.editor import CortexEditor
from retentia.components.editing.cortex.synaptic_settings import SynapticSettings
from retentia.components.editing.interface import Bench


class Synaptic(CortexEditor):
    def __init__(self, bench: Bench, settings: SynapticSettings) -> None:
        super().__init__(bench, settings, SynapticWrite)
