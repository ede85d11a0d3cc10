"""Makes a model folder from a hub name or a local folder, checking what is cheap first."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from transformers import (
    CONFIG_MAPPING,
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoTokenizer,
)

from retentia.components.models.hub import (
    SMALL_FILES,
    fetch_model,
    has_weights,
    quiet_transformers,
    weight_files,
)
from retentia.components.models.layout import find_layout, unsupported_architecture
from retentia.components.models.manifest import Manifest, read_manifest, write_manifest
from retentia.components.models.own_models import register_own_model


def store_hub_model(name: str, revision: str | None, output: Path) -> int:
    """Download the model into the hub cache and note its commit. Returns its parameter count."""
    described = fetch_model(name, revision, weights=False)
    parameters = _check_description(described, name)
    commit = described.name  # the cache names each snapshot so
    _check_weights(fetch_model(name, commit), name)
    write_manifest(output, Manifest("hub", name, commit))
    return parameters


def store_local_model(source: Path, output: Path) -> int:
    """Copy the files that the model needs. Returns its parameter count, edits aside."""
    manifest = read_manifest(source)
    output.mkdir(parents=True, exist_ok=True)
    if manifest.kind == "hub":
        parameters = store_hub_model(str(manifest.name), manifest.revision, output)
        write_manifest(output, replace(read_manifest(output), continuum=manifest.continuum))
        return parameters
    if manifest.kind == "edited":
        parameters = store_local_model(source / "base", output / "base")
        names = [variant.delta for variant in manifest.variants if variant.delta]
    else:
        parameters = _check_description(source, str(source))
        _check_weights(source, str(source))
        small = (path for pattern in SMALL_FILES for path in source.glob(pattern) if path.is_file())
        names = [*(str(path.relative_to(source)) for path in small), *weight_files(source)]
    for name in dict.fromkeys(names):
        if not (output / name).resolve().is_relative_to(output.resolve()):
            raise ValueError(f"The model {source} lists '{name}', which lies outside its folder.")
        (output / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(source / name, output / name)
    write_manifest(output, replace(manifest, trained=False))  # it came from outside
    return parameters


def _check_description(folder: Path, label: str) -> int:
    """Build the model on the meta device, which needs no weights, and look at its parts."""
    try:
        family = json.loads((folder / "config.json").read_text(encoding="utf-8"))["model_type"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ValueError(
            f"'{label}' is not a Transformers model: it has no config.json with a model_type."
        ) from error
    register_own_model(folder, trusted=False)
    if family not in CONFIG_MAPPING:
        reason = "the installed Transformers does not know it, and a model's own code is never run"
        raise unsupported_architecture(family, reason)
    with quiet_transformers():
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
            raise unsupported_architecture(family, "it is not a causal language model")
        with torch.device("meta"):
            model = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
        find_layout(model)
        _check_tokenizer(folder, label)
    return model.num_parameters()


def _check_tokenizer(folder: Path, label: str) -> None:
    message = f"The model '{label}' has no usable tokenizer. Save its tokenizer beside its weights."
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:  # each tokenizer back end fails in its own way
        raise ValueError(message) from error
    if len(tokenizer) <= len(tokenizer.all_special_ids):  # what Transformers makes from no files
        raise ValueError(message)


def _check_weights(folder: Path, label: str) -> None:
    names = weight_files(folder)
    if not has_weights(folder):
        missing = next(name for name in names if not (folder / name).is_file())
        raise ValueError(
            f"The model '{label}' lacks {missing}. Only safetensors weights are read, because "
            "pickled ones (.bin, .pt) can run code. Convert those with `save_pretrained`."
        )
    for name in names:
        try:
            with safe_open(folder / name, framework="pt"):
                pass
        except SafetensorError as error:
            raise ValueError(
                f"The weights {folder / name} are damaged ({error}). Fetch them again; in a git "
                "clone, run `git lfs pull`."
            ) from error
