"""The small JSON file that says what a model folder holds. Importing this does not import torch."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Literal

from retentia.components.versioned import read_versioned, write_versioned

FORMAT = 2
STRUCTURAL_OR_KEYED = "structural or keyed"  # an editor that only the weights can tell
MANIFEST = "retentia-model.json"


@dataclass(frozen=True)
class Variant:
    """One edited version of a base model, or in a sequence one edit."""

    records: tuple[int, ...] | None  # the records that it answers for; None for all of them
    delta: str | None  # its safetensors file; None where there was nothing to write


@dataclass(frozen=True)
class Manifest:
    """`hub` names a commit, `weights` lies beside Transformers' files, `edited` beside `base`."""

    kind: Literal["hub", "weights", "edited"]
    name: str | None = None
    revision: str | None = None
    variants: tuple[Variant, ...] = ()
    sequential: bool = False  # the variants are merged one after another, into one model
    editor: str | None = None
    facts: tuple[tuple[str, str], ...] = ()  # each record's question and answer, where known
    trained: bool = False  # by the stage that wrote this folder
    trained_from: str | None = None  # the pretrained model that training went on from
    continuum: dict[str, Any] | None = None  # the settings under which its FFNs learn in context


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Write this last: it makes the folder a model folder."""
    write_versioned(folder / MANIFEST, asdict(manifest), FORMAT)


def read_manifest(folder: Path) -> Manifest:
    """A plain Transformers folder has none, and counts as `weights`."""
    path = folder / MANIFEST
    if not path.is_file() and (folder / "config.json").is_file():
        return Manifest("weights")
    missing = (
        f"{folder} is not a model folder: it has neither config.json nor {MANIFEST}. "
        "Name a Transformers folder, or a stage that yields a model."
    )
    stored = read_versioned(path, FORMAT, missing, upgrade=_upgrade)
    try:
        variants = tuple(
            Variant(None if x["records"] is None else tuple(x["records"]), x["delta"])
            for x in stored["variants"]
        )
        facts = tuple((question, answer) for question, answer in stored.get("facts", ()))
        stored |= {"variants": variants, "facts": facts}
        return Manifest(**{x.name: stored[x.name] for x in fields(Manifest) if x.name in stored})
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged: {error!r}.") from error


def _upgrade(stored: dict[str, Any], version: int) -> None:
    if version == 1 and stored.get("editor") == "structural":  # which was the name of both
        stored["editor"] = STRUCTURAL_OR_KEYED
