"""The stage `train.task`."""

from pathlib import Path

from retentia.components.models.precision import Dtype
from retentia.components.training.settings import Schedule
from retentia.orchestration import Context, stage
from retentia.pipelines.backbone import Backbone
from retentia.pipelines.optimizer import ADAMW, OptimizerChoice, training_settings

_NEW, _SCHEDULE = Backbone(), Schedule()


@stage(check=training_settings, cpu=1, gpu="auto")
def task(
    ctx: Context,
    task: Path,
    *,
    backbone: Backbone = _NEW,
    steps: int = 300,
    batch: int = 16,
    optimizer: OptimizerChoice = ADAMW,
    lr: float = 3e-3,
    weight_decay: float = 0.1,
    schedule: Schedule = _SCHEDULE,
    clip: float | None = 1.0,
    validate_every: int | None = None,
    dtype: Dtype = "float32",
    seed: int = 0,
) -> None:
    """Train a new decoder on a formal language or a MAD task.

    Args:
        task: The output of data.task.
        backbone: `width`, `layers`, `ffn_width`, `tie_embeddings`, and the parts `mixer`, `channel`
            and `residual`, each a name or {name, options}.
        steps: Updates of the weights.
        batch: Examples in a step.
        optimizer: A name, or {name, options}.
        lr: The peak learning rate.
        weight_decay: Of matrices; vectors do not decay.
        schedule: `warmup` (steps, or a share of them), `decay` (the last share) and its `curve`.
        clip: The largest norm of the gradient; null for no limit.
        validate_every: In steps; by default a fifth of them. The first and last are always scored.
        dtype: Of the products and the residual state. Weights are float32.
        seed: Decides the first weights and the order of the examples.
    """
    settings = training_settings(**locals())
    from retentia.components.backbone.model import build_model, idle_parts
    from retentia.components.tasks.sets import load_sets
    from retentia.components.tasks.training import TaskTraining, save_task_model

    sets = load_sets(task)
    model = build_model(backbone.architecture(), len(sets.words), len(sets.words) - 1, seed)
    module = TaskTraining(model, sets, settings)
    for remark in idle_parts(model, module.examples.inputs.shape[1]):
        ctx.note(remark)
    module.fit(ctx)
    save_task_model(model, sets, ctx.output)
    epochs = steps * batch / len(module.examples.lengths)
    ctx.log({"parameters": model.num_parameters(), "epochs": epochs})
