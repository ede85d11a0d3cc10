"""The stage `diagnose.gates`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from retentia.orchestration import Context, stage

Count = Annotated[int, Field(ge=1)]


@stage(gpu="auto", on_demand=("corpus",))
def gates(
    ctx: Context,
    model: Path,
    corpus: Path,
    *,
    group: Annotated[int, Field(ge=2)] = 4,
    steps: Count = 200,
    batch: Count = 8,
    length: Count = 128,
    lr: Annotated[float, Field(gt=0)] = 1e-3,
    validation_tokens: Count = 8192,
    seed: Annotated[int, Field(ge=0)] = 0,
) -> None:
    """Predict an identityHC model's gates from the state at each group's entry.

    It logs the mean absolute error of trained predictors, of the model's own maps on that state,
    and of the mean gate, as `read_` and `write_` `trained`, `frozen` and `constant`.

    Args:
        model: A model trained with `residual: identityhc`.
        corpus: What it was trained on.
        group: K, in sublayers.
        steps: Of the predictors' training. The paper takes 10,000.
        batch: Sequences in a step.
        length: Tokens in each.
        lr: The peak rate, reached after a twentieth of the steps. It falls along a cosine.
        validation_tokens: At most about so many held-out tokens are scored.
        seed: Decides the order of the text.
    """
    from retentia.components.backbone.diagnostics import GateProbe
    from retentia.components.naming import Chosen
    from retentia.components.training.language_model import Sequences, load_with_corpus
    from retentia.components.training.settings import Schedule, TrainingSettings

    teacher, text = load_with_corpus(model, corpus, ctx.fetch, ctx.device)
    optimizer, schedule = Chosen("adamw", {"betas": (0.9, 0.999)}), Schedule(0.05, 1, "cosine")
    settings = TrainingSettings(steps, batch, 1, optimizer, lr, 0.0, schedule, seed=seed)
    sequences = Sequences(text, length, batch, seed)
    GateProbe(teacher, sequences, settings, group, validation_tokens).fit(ctx)
