"""A model that answers a task: how it is made, run, stored and loaded."""

from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerFast

from retentia.components.corpus.vocabularies import END
from retentia.components.models.folder import bases, load_model, load_tokenizer, save_tensors
from retentia.components.models.precision import Dtype
from retentia.components.tasks.decoder import Decoder
from retentia.components.tasks.sets import Rows, TaskSets
from retentia.components.training.storing import save_trained

_DECODER = "task_decoder"  # a submodule while the model is in use, so that optimizers find it
_DECODER_FILE = "task-decoder.safetensors"


def add_decoder(model: PreTrainedModel, seed: int = 0) -> Decoder:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        decoder = Decoder(model.config.hidden_size)
    model.add_module(_DECODER, decoder.to(model.device))
    return decoder


def task_logits(model: Any, rows: Rows) -> Tensor:
    """[B, T, V], in float32. Padding follows every label, so it needs no mask."""
    if (decoder := getattr(model, _DECODER, None)) is None:
        return model(input_ids=rows.inputs, use_cache=False).logits.float()
    head, vectors = model.get_output_embeddings(), []  # a CMS calls the head for each segment
    with head.register_forward_pre_hook(lambda _, inputs: vectors.append(inputs[0])):
        model(input_ids=rows.inputs, use_cache=False)
    return head(decoder(torch.cat(vectors, dim=1), rows.lengths)).float()


def save_learner(model: PreTrainedModel, sets: TaskSets, folder: Path) -> None:
    """An ordinary model folder, whose tokenizer reads words parted by spaces."""
    tokenizer = Tokenizer(models.WordLevel(_vocabulary(sets), unk_token=END))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    special = {"eos_token": END, "pad_token": END}
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, **special).save_pretrained(folder)
    if (decoder := getattr(model, _DECODER, None)) is not None:
        save_tensors(decoder.state_dict(), folder / _DECODER_FILE)
        delattr(model, _DECODER)
    save_trained(model, folder)


def load_learner(folder: Path, sets: TaskSets, device: str, dtype: Dtype) -> PreTrainedModel:
    """Raises ValueError for a model that was not made for these words."""
    if (own := load_tokenizer(folder).get_vocab()) != _vocabulary(sets):
        raise ValueError(
            f"The model's vocabulary ({len(own):,} tokens) is not the task's ({len(sets.words):,}: "
            f"{' '.join(sets.words[:4])} ...). Name a model that train.task trained on this task."
        )
    model = load_model(folder, device=device, dtype=dtype)
    if sets.decoded:
        files = [each / _DECODER_FILE for each in (folder, *bases(folder))]
        if (file := next(filter(Path.is_file, files), None)) is None:
            raise ValueError(f"The model has no {_DECODER_FILE}. Train it with train.task.")
        add_decoder(model).load_state_dict(load_file(file))
    return model


def _vocabulary(sets: TaskSets) -> dict[str, int]:
    return {word: token for token, word in enumerate(sets.words)}
