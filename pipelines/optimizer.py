"""The option `optimizer` of the training stages."""

from dataclasses import fields
from typing import Annotated, Any

from retentia.components.optimizers.table import OPTIMIZERS
from retentia.components.training.settings import TrainingSettings
from retentia.pipelines.choice import Choice, named


class OptimizerChoice(Choice):
    table = OPTIMIZERS
    name: Annotated[str, named(OPTIMIZERS)]


ADAMW = OptimizerChoice(name="adamw")


def training_settings(**options: Any) -> TrainingSettings:
    """From those of a stage's options that are training's. Raises ValueError if they do not fit."""
    given = {
        each.name: options[each.name] for each in fields(TrainingSettings) if each.name in options
    }
    return TrainingSettings(**given | {"optimizer": options["optimizer"].chosen()})
