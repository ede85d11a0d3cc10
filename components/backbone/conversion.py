"""Turns a pretrained model into Hope-Attention, by making its FFNs the levels of a CMS."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial, update_wrapper
from pathlib import Path

from transformers import PreTrainedModel

from retentia.components.models.attachments import find_attachment
from retentia.components.models.manifest import MANIFEST, read_manifest, write_manifest
from retentia.components.streaming.level_settings import ConversionSettings
from retentia.components.streaming.levels import Levels, ffn_levels
from retentia.components.streaming.stream import read_stream


def convert(model: PreTrainedModel, settings: ConversionSettings | None = None) -> Levels:
    """From now on `model` learns while it reads. The settings default to those in its config."""
    if getattr(model, "levels", None) is not None:
        raise ValueError("This model has a continuum memory system already.")
    if attachment := find_attachment(model):
        raise ValueError(
            f"This model keeps its edits in {attachment.noun}, which cannot be a level. "
            "Use an editor that writes into the weights."
        )
    settings = settings or ConversionSettings(**model.config.continuum)
    levels = ffn_levels(model, settings)
    if settings.meta == "second" and hasattr(model.config, "second_order"):  # a backbone
        model.config.second_order = True
    # Transformers reads the signature.
    forward = update_wrapper(partial(read_stream, model), type(model).forward)
    vars(model).update(levels=levels, forward=forward, stateful=True)
    model.config.continuum = asdict(settings)
    return levels


@contextmanager
def unconverted(model: PreTrainedModel) -> Iterator[int]:
    """Within the block, a converted model does not learn, and so is read as quickly as any other.

    It gives the tokens up to which that changes no logit, or 0 for a model that is not converted.
    """
    names = ("levels", "forward", "stateful") if getattr(model.config, "continuum", None) else ()
    held = {name: vars(model).pop(name) for name in names}
    try:
        yield held["levels"].segment if held else 0
    finally:
        vars(model).update(held)


def save_converted(source: Path, output: Path, settings: ConversionSettings) -> None:
    """A model folder that refers to the files of `source`."""
    for entry in source.iterdir():
        if entry.name != MANIFEST:
            (output / entry.name).symlink_to(entry.absolute())
    write_manifest(output, replace(read_manifest(source), continuum=asdict(settings)))
