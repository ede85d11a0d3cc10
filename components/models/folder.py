"""The model folder: what every stage that yields a model writes, and every other one reads.

It holds Transformers' own files, or names a hub commit, or holds deltas beside a link `base` to
another model folder, which may be edited in its turn. docs/architecture.md describes the files.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers import (
    AutoConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from retentia.components.models.delta import Delta, merge_delta, merged, pad_ffn
from retentia.components.models.hub import fetch_model, quiet_transformers, read_tokenizer
from retentia.components.models.layout import keep_attention_cap, model_class
from retentia.components.models.manifest import (
    Manifest,
    Variant,
    read_manifest,
    write_manifest,
)
from retentia.components.models.own_models import register_own_model, restore_continuum
from retentia.components.models.placement import connect, device_map, first_card
from retentia.components.models.precision import Stored, choose_dtype
from retentia.components.models.quick_linear import quicken

BASE = "base"
WHOLE = "whole."  # opens the names in a delta that replaces the weights, as full training leaves


def load_model(folder: Path, *, device: str = "cpu", dtype: Stored = "auto") -> PreTrainedModel:
    """A plain Transformers model in eval mode, with every edit merged into its weights.

    `cuda` spreads its layers over all visible cards, and `cuda:0` keeps them on one.
    """
    model = _load_unpadded(folder, device, dtype)
    if read_manifest(folder).kind == "edited":
        pad_ffn(model, 1)  # a config has one width
    return model


def _load_unpadded(folder: Path, device: str, dtype: Stored) -> PreTrainedModel:
    manifest = read_manifest(folder)
    device = first_card(device) if manifest.continuum else device  # its layers share a state
    model = _load_merged(folder, manifest, device, dtype)
    restore_continuum(model, manifest.continuum)
    return model


def _load_merged(folder: Path, manifest: Manifest, device: str, dtype: Stored) -> PreTrainedModel:
    if manifest.kind != "edited":
        model = _load_weights(original_weights(folder), device, dtype, trusted=manifest.trained)
        quicken(model)
        return model
    if not _is_one_model(manifest):
        raise ValueError(
            "This model was edited with `protocol: single`, so it is a separate model for each "
            "record. Use `protocol: batch` to get one model that holds them all."
        )
    model = load_model(_base(folder), device=device, dtype=dtype)  # as its editor saw it
    for variant in manifest.variants:
        delta = load_delta(folder, variant)
        if any(name.startswith(WHOLE) for name in delta):
            _replace_weights(model, {name.removeprefix(WHOLE): x for name, x in delta.items()})
        else:
            merge_delta(model, delta, even=False)
    return model


def _replace_weights(model: PreTrainedModel, weights: Delta) -> None:
    own = model.state_dict()
    for name in {*weights, *dict(model.named_parameters())}:
        if name not in own or name not in weights or own[name].shape != weights[name].shape:
            raise ValueError(f"The trained weights do not fit their base model, at '{name}'.")
    model.load_state_dict(weights, strict=False)  # tied weights are named once


def load_tokenizer(folder: Path) -> PreTrainedTokenizerBase:
    """The tokenizer of the model, or of the original that it was edited from."""
    register_own_model(source := original_weights(folder), trusted=False)
    return read_tokenizer(source)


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
    folder: Path, *, device: str = "cpu", dtype: Stored = "auto"
) -> Iterator[tuple[tuple[int, ...] | None, PreTrainedModel]]:
    """Each edited model with the records that it answers for (None: all of them).

    The batch and sequential protocols give one item. The single protocol gives one per record that
    was written; for any other record the base model is the outcome. The base is loaded once and
    changed in place, so finish with an item before asking for the next. Only written layers are
    widened, so these models are to run and not to save.
    """
    variants = edited_variants(folder)
    if _is_one_model(read_manifest(folder)):
        yield None, _load_unpadded(folder, device, dtype)  # keeps no second copy to undo
        return
    model = load_model(_base(folder), device=device, dtype=dtype)  # as its editor saw it
    for variant in variants:
        with merged(model, load_delta(folder, variant), even=False):
            yield variant.records, model


def save_edited(
    folder: Path,
    base: Path,
    deltas: Iterable[tuple[Sequence[int] | None, Delta | Path]],
    *,
    sequential: bool = False,
    editor: str | None = None,
    facts: Iterable[tuple[str, str]] = (),
) -> None:
    """Write an edited model: each delta with the records that it answers for (None: all).

    An empty delta is recorded as "nothing was written", for readers to report. A delta that is in
    a file already is linked to.
    """
    folder.mkdir(parents=True, exist_ok=True)
    variants = []
    for index, (records, delta) in enumerate(deltas):
        name = f"delta-{index}.safetensors" if delta else None
        if name and isinstance(delta, Path):
            (folder / name).symlink_to(delta.absolute())
        elif name and not isinstance(delta, Path):
            save_tensors(delta, folder / name)
        variants.append(Variant(None if records is None else tuple(records), name))
    (folder / BASE).symlink_to(base.absolute(), target_is_directory=True)
    manifest = Manifest("edited", variants=tuple(variants), sequential=sequential, editor=editor)
    write_manifest(folder, replace(manifest, facts=tuple(facts)))


def save_trained(
    model: PreTrainedModel,
    folder: Path,
    source: Path | None = None,
    weights: dict[str, Tensor] | None = None,
) -> None:
    """Write a model that was trained here, beside its tokenizer.

    `source` is the model folder that training went on from. `weights` take the place of the
    model's own, which under FSDP are shards.
    """
    weights = dict(weights or model.state_dict())
    if model.config.tie_word_embeddings:  # gathered, they are no longer one tensor
        weights.pop("lm_head.weight", None)
    with quiet_transformers():
        model.save_pretrained(folder, state_dict=weights)
    origin = None
    if source is not None:
        first = read_manifest([source, *bases(source)][-1])
        origin = first.trained_from if first.trained else first.name or "a local model"
    write_manifest(folder, Manifest("weights", trained=True, trained_from=origin))


def save_tensors(tensors: Delta, file: Path) -> None:
    """Write a safetensors file, whatever device and memory the tensors share."""
    save_file({key: x.detach().cpu().contiguous().clone() for key, x in tensors.items()}, file)


def save_rewound(folder: Path, source: Path, count: int) -> None:
    """Write the model that the sequence in `source` had after its first `count` edits."""
    manifest = read_manifest(source)
    if not manifest.sequential:
        raise ValueError(
            "This model is not a sequence of edits, so it has no earlier points. "
            "Name a stage that uses edit.sequential."
        )
    if not 1 <= count <= len(manifest.variants):
        raise ValueError(
            f"The sequence has edits 1 to {len(manifest.variants)}, so it has no edit {count}. "
            "The model before the first is its base."
        )
    nothing: Delta = {}
    kept = manifest.variants[:count]
    deltas = [(x.records, source / x.delta if x.delta else nothing) for x in kept]
    facts = manifest.facts[:count]
    save_edited(folder, source / BASE, deltas, sequential=True, editor=manifest.editor, facts=facts)
    write_manifest(folder, replace(read_manifest(folder), continuum=manifest.continuum))


def bases(folder: Path) -> Iterator[Path]:
    """The models that this one was edited from, the nearest first."""
    while read_manifest(folder).kind == "edited":
        yield (folder := _base(folder))


def _is_one_model(manifest: Manifest) -> bool:
    return manifest.sequential or [variant.records for variant in manifest.variants] == [None]


def _base(folder: Path) -> Path:
    if not (folder / BASE).is_dir():
        raise ValueError(f"The edited model {folder} has lost its base: '{BASE}' leads nowhere.")
    return (folder / BASE).resolve()


def original_weights(folder: Path) -> Path:
    """The Transformers folder at the start of a chain of edits."""
    manifest = read_manifest(folder)
    if manifest.kind == "edited":
        return original_weights(_base(folder))
    if manifest.kind == "hub":
        return fetch_model(str(manifest.name), manifest.revision)
    return folder


def load_delta(folder: Path, variant: Variant) -> Delta:
    """One variant's tensors."""
    if variant.delta is None:
        return {}
    try:
        return load_file(folder / variant.delta)
    except (OSError, SafetensorError) as error:
        raise ValueError(f"The edit {folder / variant.delta} cannot be read: {error}") from error


def _load_weights(source: Path, device: str, dtype: Stored, *, trusted: bool) -> PreTrainedModel:
    register_own_model(source, trusted=trusted)
    with quiet_transformers():
        config = AutoConfig.from_pretrained(source, trust_remote_code=False)
        if packing := getattr(config, "quantization_config", None):
            config.quantization_config = packing | {"dequantize": True}
        loaded = model_class(config).from_pretrained(
            source,
            config=config,
            dtype=choose_dtype(dtype, device),
            device_map=device_map(source, device),
            use_kernels=False,  # or on a GPU it fetches code from the hub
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
    return connect(keep_attention_cap(model)).eval()
