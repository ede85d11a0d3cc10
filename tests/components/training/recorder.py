"""A stage context that keeps what it is told."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

from tests.pipelines.lessons import Part


@dataclass
class Recorder:
    output: Path | None = None
    device: str = "cpu"
    curves: dict = field(default_factory=lambda: defaultdict(list))  # name: [(step, value)]
    bars: list = field(default_factory=list)
    notes: list = field(default_factory=list)

    def __post_init__(self):
        if self.output is not None:
            self.output.mkdir()

    def log(self, metrics, step=None):
        for name, value in metrics.items():
            self.curves[name].append((step, float(value)))

    def progress(self, done, total, unit="steps"):
        self.bars.append((done, total, unit))

    def note(self, text):
        self.notes.append(text)

    def memo(self, *ingredients):
        """Always a new part."""
        return Part(self.output.with_name(uuid4().hex))

    def values(self, name):
        return [value for _, value in self.curves[name]]
