"""A Lightning checkpoint as one safetensors file, whose header holds the rest as JSON."""

import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy
import torch
from lightning.pytorch.plugins.io import CheckpointIO
from safetensors import safe_open
from safetensors.torch import save_file

from retentia.components.versioned import check_format

FORMAT = 1
_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}
_UNNEEDED = ("hyper_parameters", "datamodule_hyper_parameters")  # a stage builds its own module


class UnstorableError(TypeError):
    """A checkpoint holds an object that only pickle could store."""


class SafetensorsCheckpoints(CheckpointIO):
    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        tensors = _Tensors()
        needed = {key: value for key, value in checkpoint.items() if not key.startswith(_UNNEEDED)}
        header = {"format": str(FORMAT), "state": json.dumps(_encode(needed, tensors))}
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        save_file(tensors.named, path, header)

    def load_checkpoint(
        self, path: str | Path, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        with safe_open(path, "pt") as file:
            header = file.metadata()
            check_format(f"The checkpoint {path}", int(header["format"]), FORMAT)
            return _decode(json.loads(header["state"]), file)

    def remove_checkpoint(self, path: str | Path) -> None:
        Path(path).unlink(missing_ok=True)


class _Tensors:
    def __init__(self) -> None:
        self.named: dict[str, torch.Tensor] = {}
        self._storages: set[int] = set()

    def add(self, tensor: torch.Tensor) -> str:
        if tensor.layout != torch.strided:
            raise UnstorableError("a sparse tensor")
        tensor = tensor.detach().cpu().contiguous()
        if tensor.untyped_storage().data_ptr() in self._storages:
            tensor = tensor.clone()  # safetensors refuses tied weights
        self._storages.add(tensor.untyped_storage().data_ptr())
        name = str(len(self.named))
        self.named[name] = tensor
        return name


def _encode(value: Any, tensors: _Tensors) -> Any:
    """Scalars stay as they are, and all else becomes [kind, content]."""
    if isinstance(value, numpy.generic):
        value = value.item()
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, torch.Tensor):
        return ["tensor", tensors.add(value)]
    if isinstance(value, numpy.ndarray) and value.dtype.kind in "biuf":
        return ["array", tensors.add(torch.tensor(value))]
    if isinstance(value, Mapping):
        pairs = [[_encode(key, tensors), _encode(item, tensors)] for key, item in value.items()]
        return ["counter" if isinstance(value, Counter) else "dict", pairs]
    for kind, sequence in _SEQUENCES.items():
        if type(value) is sequence:
            return [kind, [_encode(item, tensors) for item in value]]
    raise UnstorableError(f"an object of type {type(value).__name__}")


def _decode(value: Any, file: Any) -> Any:
    if not isinstance(value, list):
        return value
    kind, content = value
    if kind in ("tensor", "array"):
        tensor = file.get_tensor(content).clone()  # the file is removed while training goes on
        return tensor if kind == "tensor" else tensor.numpy()
    if kind in _SEQUENCES:
        return _SEQUENCES[kind](_decode(item, file) for item in content)
    mapping = {_decode(key, file): _decode(item, file) for key, item in content}
    return Counter(mapping) if kind == "counter" else mapping
