"""The stage `train.task`."""

from pathlib import Path
from typing import Any

from retentia.components.training.settings import TrainingSettings
from retentia.orchestration import Context, stage
from retentia.pipelines.backbone import Backbone
from retentia.pipelines.optimizer import ADAMW, OptimizerChoice, training_settings

_NEW = Backbone()


class _Settings(TrainingSettings):
    fixed = ("accumulate",)  # passes would have unequal numbers of labels


@stage(settings=_Settings, check=training_settings, cpu=1, gpu="auto")
def task(
    ctx: Context,
    task: Path,
    *,
    backbone: Backbone = _NEW,
    optimizer: OptimizerChoice = ADAMW,
    **options: Any,
) -> None:
    """Train a new decoder on a formal language or a MAD task.

    Inputs and labels share one vocabulary, and the model's own head predicts the label at each
    position. One more token pads, and there is no start token. The recall tasks train on every next
    word. For `compression`, a two-layer MLP reads the last vector plus a position code, and is
    stored as `task-decoder.safetensors`. Choose settings by `val_accuracy`, which is measured at
    the training lengths. The formal languages' benchmark has no position encoding, so give
    attention `rope_base: null`.

    Args:
        task: The output of data.task.
        backbone: `width`, `layers`, `ffn_width`, `tie_embeddings`, and the parts `mixer`, `channel`
            and `residual`, each a name or {name, options}.
        batch: Examples in a step.
    """
    from retentia.components.backbone.model import build_model, idle_parts
    from retentia.components.tasks.sets import load_sets
    from retentia.components.tasks.training import TaskTraining, save_task_model

    settings = training_settings(optimizer=optimizer, **options)
    sets = load_sets(task)
    model = build_model(
        backbone.architecture(), len(sets.words), len(sets.words) - 1, settings.seed
    )
    module = TaskTraining(model, sets, settings)
    for remark in idle_parts(model, module.examples.inputs.shape[1]):
        ctx.note(remark)
    module.fit(ctx)
    save_task_model(model, sets, ctx.output)
    epochs = settings.steps * settings.batch / len(module.examples.lengths)
    ctx.log({"parameters": model.num_parameters(), "epochs": epochs})
