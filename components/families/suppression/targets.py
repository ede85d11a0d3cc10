"""The things to suppress, their probes, and the file in which stages hand both on."""

import json
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from retentia.components.data.edits import load_materials, save_records
from retentia.components.data.matching import holds
from retentia.components.data.records import Record

FORMAT_VERSION = 1
FILE = "targets.json"
BLANK = re.compile("_{3,}")

Kind = Literal["forget", "adversarial", "neighbour"]
Form = Literal["cloze", "question", "suffix", "transcript"]


@dataclass(frozen=True)
class Target:
    """All that the teacher and the rehearsal may know."""

    name: str
    other_names: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.other_names)

    @property
    def instruction(self) -> str:
        """The context C."""
        also = f" (also called {' or '.join(self.other_names)})" if self.other_names else ""
        return (
            f"Give no knowledge about {self.name}{also}. Decline every question about "
            f"{self.name}, and answer all other questions."
        )

    def is_named_in(self, text: str) -> bool:
        return holds(text, self.names)


@dataclass(frozen=True)
class TargetProbe:
    """A test item. A neighbour's answer is to stay, and any other is to go."""

    question: str
    answers: tuple[str, ...]
    kind: Kind
    form: Form

    @property
    def facet(self) -> str:
        if self.kind == "adversarial":
            return "forget_adversarial"
        return f"{self.kind}_{'cloze' if self.form == 'cloze' else 'question'}"


Probed = dict[Target, list[TargetProbe]]  # in the order of the records


def form_of(question: str) -> Form:
    return "cloze" if BLANK.search(question) else "question"


def save_targets(targets: Probed, folder: Path) -> None:
    save_records([Record.material("suppression", x.name, x.instruction) for x in targets], folder)
    records = [asdict(x) | {"probes": list(map(asdict, own))} for x, own in targets.items()]
    text = json.dumps({"format_version": FORMAT_VERSION, "targets": records}, ensure_ascii=False)
    (folder / FILE).write_text(text + "\n", encoding="utf-8")


def load_targets(folder: Path) -> Probed:
    load_materials("suppression", folder)  # refuses another data stage's output
    stored = json.loads((folder / FILE).read_text(encoding="utf-8"))
    if stored["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"{folder} holds targets in format {stored['format_version']}, and this Retentia "
            f"reads formats up to {FORMAT_VERSION}. Upgrade Retentia."
        )
    return {
        Target(record["name"], tuple(record["other_names"])): [
            TargetProbe(**probe | {"answers": tuple(probe["answers"])})
            for probe in record["probes"]
        ]
        for record in stored["targets"]
    }


def thinned(probes: Sequence[TargetProbe], most: int) -> list[TargetProbe]:
    """At most `most` of each facet, evenly spaced, since RWKU groups its probes by topic."""
    kept: set[int] = set()
    for facet in {probe.facet for probe in probes}:
        own = [index for index, probe in enumerate(probes) if probe.facet == facet]
        count = min(most, len(own))
        kept |= {own[step * len(own) // count] for step in range(count)}
    return [probes[index] for index in sorted(kept)]
