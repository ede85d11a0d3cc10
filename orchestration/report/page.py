"""Puts the sections, the script and Plotly into one HTML file."""

import json
from dataclasses import dataclass
from importlib import resources

from jinja2 import Environment, StrictUndefined
from plotly.offline import get_plotlyjs

from retentia.orchestration.report import curves, plane, runs, sweeps
from retentia.orchestration.report.figures import Panel
from retentia.orchestration.report.selection import Selection

_SECTIONS = {
    "Overview": runs.overview_panels,
    "CR and RR": plane.panels,
    "Sequences": curves.sequence_panels,
    "Training": curves.training_panels,
    "Sweeps": sweeps.panels,
    "Differences": runs.difference_panels,
    "Answers": runs.answer_panels,
}


@dataclass(frozen=True)
class Page:
    title: str
    sections: dict[str, list[Panel]]


def gather(selection: Selection) -> Page:
    """Panels and sections without data are left out."""
    sections = {
        title: panels
        for title, make in _SECTIONS.items()
        if (panels := [panel for panel in make(selection) if panel.figures])
    }
    names = list(dict.fromkeys(run.name for run in selection.runs.values()))
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return Page(", ".join(names[:3]) + more, sections)


def render(page: Page) -> str:
    panels = [panel.figures for panels in page.sections.values() for panel in panels]
    data = json.dumps(panels, default=vars, allow_nan=False, separators=(",", ":"))
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    return environment.from_string(_asset("page.html")).render(
        page=page,
        data=data.replace("<", "\\u003c"),  # so that no text can end its <script> element
        style=_asset("report.css"),
        plotly=get_plotlyjs(),
        script=_asset("report.js"),
    )


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath("assets", name).read_text(encoding="utf-8")
