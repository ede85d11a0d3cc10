"""The stage `edit.hypernetwork`."""

from pathlib import Path
from typing import Any

from retentia.components.data.edits import load_edits
from retentia.components.data.questions import read_questions
from retentia.components.editing.baselines.mend_settings import HypernetworkSettings
from retentia.components.models.precision import Dtype
from retentia.components.naming import Count
from retentia.orchestration import Context, shipped_file, stage

GENERIC = shipped_file("generic-questions.txt")


def _check(generic: Path) -> None:
    read_questions(generic, lambda text: None)


@stage(check=_check, settings=HypernetworkSettings, cpu="auto", gpu="auto")
def hypernetwork(
    ctx: Context,
    model: Path,
    edits: Path | None = None,
    *,
    invented: Count = 300,
    generic: Path = GENERIC,
    dtype: Dtype = "auto",
    **options: Any,
) -> None:
    """Train the hypernetwork with which the editor `mend` turns gradients into edits.

    The loss is that of a rewording after the edit, plus the KL on unrelated questions. It logs
    `edit_loss`, `locality_loss` and `edit_success`. The file `hypernetwork.safetensors` records the
    model and the training questions, and the editor refuses another model and any of those
    questions.

    It departs from the paper in these ways:

    - Training takes minutes, with a low rank, few steps and a few hundred records.
    - Only the tokens that predict the answer give factors. In the last layer that is the whole
      gradient.
    - A step applies several edits together, each from the original model's gradient.
    - The normalisation is computed once, from all records. Step sizes start at a size that suits
      the model, and are learned as logarithms.
    - The KL is taken along the model's own replies, and weighs as much as the edit loss.

    Args:
        model: The model that will be edited.
        edits: Training records from `data.edits`, with their paraphrases and locality items. They
            must be others than those to edit. Without them, facts are invented.
        invented: How many facts are invented where `edits` is not given.
        generic: A text file with an unrelated question on each line.
        dtype: The frozen model's. `auto` is bfloat16 on a GPU that has it, and else float32.
    """
    settings = HypernetworkSettings(**options)

    from retentia.components.editing.baselines.mend_network import save_hypernetwork
    from retentia.components.editing.baselines.mend_training import (
        invented_edits,
        train_hypernetwork,
    )
    from retentia.components.models.folder import load_model, load_tokenizer

    records = invented_edits(invented, settings.seed) if edits is None else load_edits(edits)
    unrelated = read_questions(generic, ctx.note)
    original = load_model(model, device=ctx.device, dtype=dtype)
    network = train_hypernetwork(original, load_tokenizer(model), records, unrelated, settings, ctx)
    questions = [x for record in records for x in (record.question, *record.paraphrases)]
    save_hypernetwork(ctx.output, network, original, questions)
    ctx.log({"records": len(records), "parameters": sum(x.numel() for x in network.parameters())})
