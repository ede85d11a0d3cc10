"""The questions that an edit is judged by."""

from collections.abc import Iterable
from dataclasses import dataclass

from retentia.components.data.records import Probe, Record

TARGET_FACETS = ("efficacy", "paraphrase", "portability", "multi_hop")
RETENTION_FACETS = ("general", "locality")


@dataclass(frozen=True)
class Item:
    """A question. Any of its answers is right."""

    facet: str
    question: str
    answers: tuple[str, ...]
    record: int | None  # the edit's position, from 0; None in the general probe
    case: int | None = None  # for a wording of a multi-hop question, its position in the edit

    @property
    def label(self) -> str:
        """Names it in errors."""
        owner = "The probe" if self.record is None else f"Record {self.record + 1}"
        return f"{owner}: the {self.facet} question {self.question[:40]!r}"


def edit_items(edit: Record, record: int) -> list[Item]:
    """Every question that the edit brings."""
    return [
        Item("efficacy", edit.question, edit.answers, record),
        *(Item("paraphrase", question, edit.answers, record) for question in edit.paraphrases),
        *(Item("portability", p.question, p.answers, record) for p in edit.portability),
        *(
            Item("multi_hop", question, own.answers, record, case)
            for case, own in enumerate(edit.multi_hop)
            for question in own.questions
        ),
        *(Item("locality", p.question, p.answers, record) for p in edit.locality),
    ]


def general_items(probes: Iterable[Probe]) -> list[Item]:
    """The retention probe's questions."""
    return [Item("general", probe.question, probe.answers, None) for probe in probes]
