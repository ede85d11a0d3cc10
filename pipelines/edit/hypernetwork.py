"""The stage `edit.hypernetwork`."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated

from pydantic import Field

from retentia.components.data.edits import load_edits
from retentia.components.data.questions import read_questions
from retentia.components.editing.baselines.mend_settings import HypernetworkSettings
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, shipped_file, stage

DEFAULT = HypernetworkSettings()
GENERIC = shipped_file("generic-questions.txt")

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def _check(generic: Path) -> None:
    read_questions(generic, lambda text: None)


@stage(check=_check, cpu="auto", gpu="auto")
def hypernetwork(
    ctx: Context,
    model: Path,
    edits: Path | None = None,
    *,
    layers: Count = DEFAULT.layers,
    rank: Count = DEFAULT.rank,
    steps: Count = DEFAULT.steps,
    edit_batch: Count = DEFAULT.edit_batch,
    locality_batch: Count = DEFAULT.locality_batch,
    locality_weight: Annotated[float, Field(ge=0, allow_inf_nan=False)] = DEFAULT.locality_weight,
    lr: Positive = DEFAULT.lr,
    step_size_lr: Positive = DEFAULT.step_size_lr,
    invented: Count = 300,
    generic: Path = GENERIC,
    seed: Annotated[int, Field(ge=0)] = DEFAULT.seed,
    dtype: Dtype = "auto",
) -> None:
    """Train the hypernetwork with which the editor `mend` turns gradients into edits.

    Args:
        model: The model that will be edited.
        edits: Training records from `data.edits`, with their paraphrases and locality items. They
            must be others than those to edit. Without them, facts are invented.
        layers: How many of the last layers have their FFN matrices edited.
        rank: The rank of the hypernetwork's two layers.
        steps: Optimizer steps.
        edit_batch: Edits that a step applies together.
        locality_batch: Unrelated questions per step.
        locality_weight: The weight of the KL on unrelated questions, the edit loss's being 1.
        lr: Adam's first learning rate, which decays along a cosine.
        step_size_lr: The same for the logarithms of the learned step sizes.
        invented: How many facts are invented where `edits` is not given.
        generic: A text file with an unrelated question on each line.
        seed: Decides the invented facts, how the network starts and what each step draws.
        dtype: The frozen model's. `auto` is bfloat16 where the device computes it natively.
    """
    given = locals()
    settings = HypernetworkSettings(**{x.name: given[x.name] for x in fields(HypernetworkSettings)})

    from retentia.components.editing.baselines.mend_network import save_hypernetwork
    from retentia.components.editing.baselines.mend_training import (
        invented_edits,
        train_hypernetwork,
    )
    from retentia.components.models.folder import load_model, load_tokenizer

    records = invented_edits(invented, seed) if edits is None else load_edits(edits)
    unrelated = read_questions(generic, ctx.note)
    original = load_model(model, device=ctx.device, dtype=dtype)
    network = train_hypernetwork(original, load_tokenizer(model), records, unrelated, settings, ctx)
    questions = [x for record in records for x in (record.question, *record.paraphrases)]
    save_hypernetwork(ctx.output, network, original, questions)
    ctx.log({"records": len(records), "parameters": sum(x.numel() for x in network.parameters())})
