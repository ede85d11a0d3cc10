"""The stage `train.image_classifier`."""

from pathlib import Path

from retentia.components.models.precision import Dtype
from retentia.components.tasks.vision_settings import ViTSettings
from retentia.components.training.settings import Schedule
from retentia.orchestration import Context, stage
from retentia.pipelines.optimizer import ADAMW, OptimizerChoice, training_settings

_SMALL, _SCHEDULE = ViTSettings(), Schedule()


@stage(check=training_settings, gpu="auto", data_parallel=True)
def image_classifier(
    ctx: Context,
    *,
    images: Path | None = None,
    vit: ViTSettings = _SMALL,
    steps: int = 150,
    batch: int = 64,
    accumulate: int = 1,
    optimizer: OptimizerChoice = ADAMW,
    lr: float = 1e-2,
    weight_decay: float = 0.0,
    schedule: Schedule = _SCHEDULE,
    clip: float | None = 1.0,
    validate_every: int | None = None,
    dtype: Dtype = "float32",
    seed: int = 0,
) -> None:
    """Train a vision transformer to classify images, and time its optimizer.

    Args:
        images: A folder with a subfolder for each class; by default scikit-learn's digits. Of each
            class, 15 % are held out for validation and 15 % for the test.
        vit: `image_size`, `patch_size`, `width`, `layers`, `heads` and `ffn_width`.
        steps: Updates of the weights.
        batch: Images in a step, over all workers and passes.
        accumulate: The passes into which a step is split, to save memory.
        optimizer: A name, or {name, options}.
        lr: The peak learning rate, of all weights for which the optimizer has none of its own.
        weight_decay: Of matrices; vectors do not decay.
        schedule: `warmup` (steps, or a share of them), `decay` (the last share) and its `curve`.
        clip: The largest norm of the gradient; null for no limit.
        validate_every: In steps; by default a fifth of them. The first and last are always scored.
        dtype: Of the products in training. Weights are float32.
        seed: Decides the first weights and the order of the images, but not the splits.
    """
    settings = training_settings(**locals())
    from retentia.components.models.hub import quiet_transformers
    from retentia.components.tasks.vision import Classification, read_digits, read_folder

    data = read_digits(vit.image_size) if images is None else read_folder(images, vit.image_size)
    module = Classification(vit, data, settings)
    module.fit(ctx)
    model = module.model.to(ctx.device)  # Lightning leaves it on the CPU
    with quiet_transformers():
        model.save_pretrained(ctx.output)
    epochs = steps * batch / len(data.splits["train"])
    ctx.log(module.summary() | {"parameters": model.num_parameters(), "epochs": epochs})
