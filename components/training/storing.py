"""A model that is trained here, on its way from and to a model folder."""

import tempfile
from collections.abc import Callable
from pathlib import Path

from transformers import AutoTokenizer, PreTrainedModel

from retentia.components.corpus.tokens import Corpus
from retentia.components.models.folder import bases, load_model, load_tokenizer
from retentia.components.models.manifest import Manifest, read_manifest, write_manifest
from retentia.components.models.quiet import quiet_transformers
from retentia.components.training.sharding import whole_tensors


def load_with_corpus(
    model: Path, corpus: Path, fetch: Callable[[Path], object], device: str = "cpu"
) -> tuple[PreTrainedModel, Corpus]:
    """The model in float32, and a corpus that must have been made with its tokenizer."""
    text = Corpus(corpus, fetch)
    with tempfile.TemporaryDirectory() as folder:
        text.copy_tokenizer(Path(folder))
        vocabulary = AutoTokenizer.from_pretrained(folder).get_vocab()
    if vocabulary != load_tokenizer(model).get_vocab():
        raise ValueError(
            "The corpus was made with another tokenizer than the model's. "
            "Give data.corpus the model's own as its `tokenizer`."
        )
    return load_model(model, device=device, dtype="float32"), text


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
