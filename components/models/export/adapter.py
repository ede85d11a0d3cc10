"""Writes low-rank edits as one LoRA adapter in PEFT's format.

A sum of products is one product: B₁A₁ + B₂A₂ = [B₁ B₂] [A₁; A₂].
"""

import json
from collections import defaultdict
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.pytorch_utils import Conv1D

from retentia.components.models.export.selection import deltas, original_folder
from retentia.components.models.export.weights import is_converted, original_files
from retentia.components.models.folder import save_tensors
from retentia.components.models.layout import find_layout
from retentia.components.models.manifest import read_manifest
from retentia.components.models.precision import Dtype, choose_dtype
from retentia.components.models.quiet import quiet_transformers

_NOT_LOW_RANK = {"channels": "adds FFN channels", "dense": "changes a matrix at full rank"}


def write_adapter(folder: Path, output: Path, *, dtype: Dtype) -> int:
    """Write the adapter that turns the original into this model. Returns its parameters."""
    if is_converted(folder):
        raise ValueError(
            "This model's FFNs learn in context, which a LoRA adapter cannot record. "
            "Leave out `adapter` to export the whole model."
        )
    factors = _factors(folder)
    with quiet_transformers(), torch.device("meta"):
        config = AutoConfig.from_pretrained(original_files(folder), trust_remote_code=False)
        skeleton = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    layout = find_layout(skeleton)
    paths = {module: path for path, module in skeleton.named_modules()}
    rank = max(len(right) for _, right in factors.values())  # some servers take only one
    targets, tensors = {}, {}
    for (layer, name), (left, right) in factors.items():  # [out, r], [r, in]
        projection = layout.projections(layer).get(name)
        if projection is None:
            raise _refusal("changes the experts of a mixture, which are not linear modules")
        path, spare = paths[projection.module], rank - len(right)
        targets[path] = projection.module
        tensors[f"base_model.model.{path}.lora_A.weight"] = pad(right, (0, 0, 0, spare))
        tensors[f"base_model.model.{path}.lora_B.weight"] = pad(left, (0, spare))

    original = read_manifest(original_folder(folder))
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": original.name,
        "revision": original.revision,
        "target_modules": list(targets),
        "r": rank,
        "lora_alpha": rank,  # a scale of one
        "fan_in_fan_out": any(isinstance(module, Conv1D) for module in targets.values()),
        "inference_mode": True,
    }
    (output / "adapter_config.json").write_text(json.dumps(settings, indent=2) + "\n")
    stored = {name: x.to(choose_dtype(dtype, "cpu")) for name, x in tensors.items()}
    save_tensors(stored, output / "adapter_model.safetensors")
    return sum(x.numel() for x in stored.values())


def _factors(folder: Path) -> dict[tuple[int, str], tuple[Tensor, Tensor]]:
    """Left and right for each layer and projection, over all edits."""
    found: dict[tuple[int, str], dict[str, list[Tensor]]] = defaultdict(lambda: defaultdict(list))
    for delta in deltas(folder):
        for key, tensor in delta.items():
            layer, name, part = key.split(".", 2)
            if part not in ("left", "right"):
                raise _refusal(_NOT_LOW_RANK.get(part, f"has the tensor '{key}'"))
            if tensor.ndim != 2:
                raise _refusal("changes the experts of a mixture, which are not linear modules")
            found[int(layer), name][part].append(tensor.float())
    if not found:
        raise ValueError("This model has no edits, so there is no adapter. Leave out `adapter`.")
    return {
        place: (torch.cat(parts["left"], dim=1), torch.cat(parts["right"]))
        for place, parts in sorted(found.items())
    }


def _refusal(reason: str) -> ValueError:
    return ValueError(
        f"A LoRA adapter holds only low-rank changes to linear modules, and this edit {reason}. "
        "Leave out `adapter` to export the whole model."
    )
