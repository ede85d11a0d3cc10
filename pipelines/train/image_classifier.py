"""The stage `train.image_classifier`."""

from pathlib import Path
from typing import Any

from retentia.components.naming import Count, Positive, Weight
from retentia.components.tasks.vision_settings import ViTSettings
from retentia.components.training.settings import TrainingSettings
from retentia.orchestration import Context, stage
from retentia.pipelines.optimizer import ADAMW, OptimizerChoice, training_settings

_SMALL = ViTSettings()


@stage(
    settings=TrainingSettings,
    check=training_settings,
    gpu="auto",
    data_parallel=True,
    memory="retentia.pipelines.training_memory:image_classifier",
)
def image_classifier(
    ctx: Context,
    *,
    images: Path | None = None,
    vit: ViTSettings = _SMALL,
    steps: Count = 150,
    batch: Count = 64,
    optimizer: OptimizerChoice = ADAMW,
    lr: Positive = 1e-2,
    weight_decay: Weight = 0.0,
    **options: Any,
) -> None:
    """Train a vision transformer to classify images, and time its optimizer.

    Each class needs at least three images. Pixels are scaled to −1 to 1, without augmentation. An
    unreadable image is an error at the start or, past 1 GiB of pixels, when it is first drawn. It
    logs `loss`, `val_loss`, `val_accuracy`, `step_ms` and `optimizer_ms` by step, and at the end
    the `train_` and `test_` loss and accuracy, and the median times.

    Args:
        images: A folder with a subfolder for each class; by default scikit-learn's digits. Of each
            class, 15 % are held out for validation and 15 % for the test.
        vit: `image_size`, `patch_size`, `width`, `layers`, `heads` and `ffn_width`.
        batch: Images in a step, over all workers and passes.
        dtype: Of the products in training. Weights are float32.
        seed: Decides the first weights and the order of the images, but not the splits.
    """
    from retentia.components.models.hub import quiet_transformers
    from retentia.components.tasks.vision import Classification, read_digits, read_folder

    settings = training_settings(
        steps=steps, batch=batch, lr=lr, weight_decay=weight_decay, optimizer=optimizer, **options
    )
    data = read_digits(vit.image_size) if images is None else read_folder(images, vit.image_size)
    module = Classification(vit, data, settings)
    module.fit(ctx)
    model = module.model.to(ctx.device)  # Lightning leaves it on the CPU
    with quiet_transformers():
        model.save_pretrained(ctx.output)
    epochs = steps * batch / len(data.splits["train"])
    ctx.log(module.summary() | {"parameters": model.num_parameters(), "epochs": epochs})
