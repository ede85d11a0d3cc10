"""The option `backbone` of the training stages: what the decoder is made of."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, model_validator

from retentia.components.backbone.architecture import CHANNELS, MIXERS, RESIDUALS, Architecture
from retentia.pipelines.choice import Choice, named


class MixerChoice(Choice):
    table = MIXERS
    name: Annotated[str, named(MIXERS)]


class ChannelChoice(Choice):
    table = CHANNELS
    name: Annotated[str, named(CHANNELS)]


class ResidualChoice(Choice):
    table = RESIDUALS
    name: Annotated[str, named(RESIDUALS)]


class Backbone(BaseModel):
    model_config = ConfigDict(extra="forbid")

    width: int = Architecture.width
    layers: int = Architecture.layers
    ffn_width: int | None = None
    mixer: MixerChoice = MixerChoice(name="attention")
    channel: ChannelChoice = ChannelChoice(name="swiglu")
    residual: ResidualChoice = ResidualChoice(name="vanilla")
    tie_embeddings: bool = False
    parameters: int | None = None

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        self.architecture()
        return self

    def architecture(self) -> Architecture:
        given = {name: x.chosen() if isinstance(x, Choice) else x for name, x in self}
        return Architecture(**given)  # type: ignore[arg-type]
