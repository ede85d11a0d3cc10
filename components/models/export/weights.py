"""Writes a model with its edits merged, and the files that go with it."""

import contextlib
import json
import shutil
from pathlib import Path

from huggingface_hub import snapshot_download
from transformers import GenerationConfig

from retentia.components.models.delta import pad_ffn
from retentia.components.models.export.selection import original_folder
from retentia.components.models.folder import bases, load_model
from retentia.components.models.hub import SMALL_FILES, WEIGHTS_INDEX, fetch_model
from retentia.components.models.manifest import read_manifest
from retentia.components.models.precision import Dtype
from retentia.components.models.quiet import quiet_transformers

_PROCESSOR_FILES = "*processor_config.json"


def write_weights(folder: Path, output: Path, *, multiple: int, dtype: Dtype) -> int:
    """Write the config and the weights, the FFNs padded to `multiple`. Returns the parameters."""
    model = load_model(folder, dtype=dtype)
    pad_ffn(model, multiple)
    # Transformers loads generation configs that it refuses to save. The original's is copied.
    model.generation_config = GenerationConfig.from_model_config(model.config)
    with quiet_transformers():
        model.save_pretrained(output)
    return model.num_parameters()


def copy_companions(folder: Path, output: Path) -> list[str]:
    """Copy the original's tokenizer, chat template, generation config and processor files.

    They stay as they are, since converters read files that Transformers would not save again.
    Returns a remark on what is missing.
    """
    source, original = original_files(folder), read_manifest(original_folder(folder))
    multimodal = "vision_config" in json.loads((source / "config.json").read_bytes())
    if multimodal and original.name and not any(source.glob(_PROCESSOR_FILES)):
        # Each HTTP library fails in its own way. The remark below tells of it.
        with contextlib.suppress(Exception), quiet_transformers():
            snapshot_download(
                original.name, revision=original.revision, allow_patterns=_PROCESSOR_FILES
            )
    for pattern in {*SMALL_FILES, _PROCESSOR_FILES} - {"config.json", WEIGHTS_INDEX}:
        for file in filter(Path.is_file, source.glob(pattern)):
            copy = output / file.relative_to(source)
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(file, copy)
    if multimodal and not any(output.glob(_PROCESSOR_FILES)):
        return [f"No processor files were found. For images, copy the base's {_PROCESSOR_FILES}."]
    return []


def is_converted(folder: Path) -> bool:
    """Whether its FFNs were made to learn in context, which Transformers knows nothing of."""
    config = json.loads((original_files(folder) / "config.json").read_bytes())
    manifests = map(read_manifest, [folder, *bases(folder)])
    return bool(config.get("continuum")) or any(x.continuum for x in manifests)


def original_files(folder: Path) -> Path:
    """The Transformers folder of the model that was edited."""
    original = original_folder(folder)
    manifest = read_manifest(original)
    if manifest.kind == "hub":
        return fetch_model(str(manifest.name), manifest.revision, weights=False)
    return original
