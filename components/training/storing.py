"""Writes a model that was trained here as a model folder."""

from pathlib import Path

from transformers import PreTrainedModel

from retentia.components.models.folder import bases
from retentia.components.models.manifest import Manifest, read_manifest, write_manifest
from retentia.components.models.quiet import quiet_transformers
from retentia.components.training.distributed import whole_tensors


def save_trained(model: PreTrainedModel, output: Path, source: Path | None = None) -> None:
    """Write the weights beside the tokenizer. Under FSDP every worker must call this.

    `source` is the model folder that training went on from.
    """
    state = whole_tensors(model.state_dict())
    if model.config.tie_word_embeddings:  # gathered, they are no longer one tensor
        state.pop("lm_head.weight", None)
    with quiet_transformers():
        model.save_pretrained(output, state_dict=state)
    origin = None
    if source is not None:
        first = read_manifest([source, *bases(source)][-1])
        origin = first.trained_from if first.trained else first.name or "a local model"
    write_manifest(output, Manifest("weights", trained=True, trained_from=origin))
