"""What `retentia stages` says of stages, and of what their options can name."""

import subprocess
import sys
from dataclasses import dataclass, field

import pytest

from retentia.orchestration import Context, stage
from retentia.orchestration.cli.catalogue import stages
from retentia.orchestration.errors import UsageError
from retentia.orchestration.stages.catalogue import (
    documentation,
    named_settings,
    named_stages,
    parameter_tables,
    settings_tables,
)
from retentia.orchestration.stages.signature import read_signature


@dataclass(frozen=True)
class Brewing:
    """How tea is made.

    Args:
        minutes: How long it
            steeps.
        leaves: What goes in.
        cups: Is explained again by the stage.
    """

    fixed = ("kettle",)

    minutes: int = 3
    leaves: list[str] = field(default_factory=lambda: ["mint"])
    cups: int = 1
    kettle: str = "copper"


@stage(settings=Brewing)
def brew(ctx: Context, *, cups: int = 2, **options) -> None:
    """Make tea.

    It takes a while.

    Args:
        cups: How many are poured.
    """


@stage
def sloppy(ctx: Context, *, cups: int = 2) -> None:
    """Make tea.

    Args:
        cups are poured
    """


def test_the_fields_of_a_stages_settings_are_options_with_their_own_meanings():
    signature = read_signature(f"{__name__}:brew")
    assert documentation(signature)[0] == "Make tea.\n\nIt takes a while."
    assert parameter_tables(signature)[0][1] == [
        ("cups", "int", "2", "How many are poured."),
        ("minutes", "int", "3", "How long it steeps."),
        ("leaves", "list[str]", '["mint"]', "What goes in."),
    ]


def test_a_docstring_in_no_known_form_is_shown_as_it_is():
    description, meanings = documentation(read_signature(f"{__name__}:sloppy"))
    assert "cups are poured" in description
    assert not meanings


def test_whatever_an_option_can_name_is_described_with_all_its_options():
    found = named_settings(named_stages()[0].values())
    assert {"editor", "mixer", "channel mixer", "residual scheme", "optimizer"} <= set(found)
    for kind in (kind for classes in found.values() for kind in classes.values()):
        assert not kind.__doc__.startswith(f"{kind.__name__}("), "It has no docstring."
        assert not [(kind, row) for _, rows in settings_tables(kind) for row in rows if not row[3]]


def test_a_name_gives_each_thing_that_has_it_and_a_misspelt_one_a_hint(capsys):
    stages("hope")
    printed = capsys.readouterr().out
    assert "hope (mixer)" in printed and "hope (incremental method)" in printed
    with pytest.raises(UsageError, match="Did you mean 'simplehc'"):
        stages("simplhc")


def test_looking_options_up_imports_no_torch():
    script = (
        "import sys; from retentia.orchestration.cli.catalogue import stages; stages('keyed'); "
        "assert 'torch' not in sys.modules"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert ["threshold", "float", "0.57"] in [line.split()[:3] for line in printed.splitlines()]
