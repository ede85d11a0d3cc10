"""The model folder: what every stage that yields a model writes, and every other one reads.

It holds Transformers' own files, or names a hub commit, or holds deltas beside a link `base` to
another model folder, which may be edited in its turn. docs/models.md describes the files.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import cast

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from retentia.components.models.delta import Delta, merge_delta, merged
from retentia.components.models.hub import fetch_model
from retentia.components.models.manifest import Manifest, Variant, read_manifest, write_manifest
from retentia.components.models.precision import Dtype, choose_dtype
from retentia.components.models.quiet import quiet_transformers

BASE = "base"


def load_model(folder: Path, *, device: str = "cpu", dtype: Dtype = "auto") -> PreTrainedModel:
    """A plain Transformers model in eval mode, with every edit merged into its weights."""
    manifest = read_manifest(folder)
    if manifest.kind != "edited":
        return _load_weights(_original(folder), device, dtype)
    if [variant.records for variant in manifest.variants] != [None]:
        raise ValueError(
            "This model was edited with `protocol: single`, so it is a separate model for each "
            "record. Use `protocol: batch` to get one model that holds them all."
        )
    model = load_model(_base(folder), device=device, dtype=dtype)
    merge_delta(model, _load_delta(folder, manifest.variants[0]))
    return model


def load_tokenizer(folder: Path) -> PreTrainedTokenizerBase:
    """The tokenizer of the model, or of the original that it was edited from."""
    with quiet_transformers():
        return AutoTokenizer.from_pretrained(_original(folder), trust_remote_code=False)


def edited_variants(folder: Path) -> tuple[Variant, ...]:
    """What an edited folder holds. A variant whose `delta` is None equals the base model."""
    manifest = read_manifest(folder)
    if manifest.kind != "edited":
        raise ValueError(
            "An edited model is needed here, and this one has no edits. "
            "Name the stage that edits it, such as one that uses cortex.consolidate."
        )
    return manifest.variants


def edited_models(
    folder: Path, *, device: str = "cpu", dtype: Dtype = "auto"
) -> Iterator[tuple[tuple[int, ...] | None, PreTrainedModel]]:
    """Each edited model with the records that it answers for (None: all of them).

    The batch protocol gives one item. The single protocol gives one per record that was written;
    for any other record the base model is the outcome. The base is loaded once and changed in
    place, so finish with an item before asking for the next.
    """
    variants = edited_variants(folder)
    if [variant.records for variant in variants] == [None]:
        yield None, load_model(folder, device=device, dtype=dtype)  # keeps no second copy to undo
        return
    model = load_model(_base(folder), device=device, dtype=dtype)
    for variant in variants:
        with merged(model, _load_delta(folder, variant)):
            yield variant.records, model


def save_edited(
    folder: Path, base: Path, deltas: Iterable[tuple[Sequence[int] | None, Delta]]
) -> None:
    """Write an edited model: each delta with the records that it answers for (None: all).

    An empty delta is recorded as "nothing was written", for readers to report.
    """
    folder.mkdir(parents=True, exist_ok=True)
    variants = []
    for index, (records, delta) in enumerate(deltas):
        name = f"delta-{index}.safetensors" if delta else None
        if name is not None:
            tensors = {key: x.detach().cpu().contiguous() for key, x in delta.items()}
            save_file(tensors, folder / name)
        variants.append(Variant(None if records is None else tuple(records), name))
    (folder / BASE).symlink_to(base.absolute(), target_is_directory=True)
    write_manifest(folder, Manifest("edited", variants=tuple(variants)))


def bases(folder: Path) -> Iterator[Path]:
    """The models that this one was edited from, the nearest first."""
    while read_manifest(folder).kind == "edited":
        yield (folder := _base(folder))


def _base(folder: Path) -> Path:
    if not (folder / BASE).is_dir():
        raise ValueError(f"The edited model {folder} has lost its base: '{BASE}' leads nowhere.")
    return (folder / BASE).resolve()


def _original(folder: Path) -> Path:
    """The Transformers folder at the start of a chain of edits."""
    manifest = read_manifest(folder)
    if manifest.kind == "edited":
        return _original(_base(folder))
    if manifest.kind == "hub":
        return fetch_model(str(manifest.name), manifest.revision)
    return folder


def _load_delta(folder: Path, variant: Variant) -> Delta:
    if variant.delta is None:
        return {}
    try:
        return load_file(folder / variant.delta)
    except (OSError, SafetensorError) as error:
        raise ValueError(f"The edit {folder / variant.delta} cannot be read: {error}") from error


def _load_weights(source: Path, device: str, dtype: Dtype) -> PreTrainedModel:
    with quiet_transformers():
        loaded = AutoModelForCausalLM.from_pretrained(
            source,
            dtype=choose_dtype(dtype, device),
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    model, report = cast(tuple[PreTrainedModel, dict[str, set[str]]], loaded)
    if missing := sorted(report["missing_keys"]):  # Transformers would leave them random
        raise ValueError(
            f"The weights in {source} lack {len(missing)} of the model's tensors, such as "
            f"'{missing[0]}'. Check that they belong with its config.json."
        )
    return model.to(device).eval()
