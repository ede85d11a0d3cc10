"""The settings of delta gradient descent."""

from dataclasses import dataclass

from retentia.components.naming import Positive, Settings, Share


@dataclass(frozen=True)
class DGDSettings(Settings):
    """Delta gradient descent, which also shrinks a matrix along each input.

    It needs each matrix's inputs, which `DGD.watch(model)` gathers, and `build_optimizer` calls
    that. A sample is one input row, such as a token, so the loss should be a mean. Accumulation,
    activation checkpointing and DDP give the same step. Clipping scales the errors, not the
    shrinkage.

    It costs three more products per matrix in the backward pass, and breaks a compiled graph there.
    A matrix that its own module does not apply as a linear map is refused at the first step. It
    cannot be used with FSDP or in Cortex.

    Args:
        lr: The learning rate for the matrices. Null takes the stage's.
        erase: Scales the shrinkage along the input. The paper's is 1.
    """

    lr: Positive | None = 1e-4
    erase: Share = 1.0
