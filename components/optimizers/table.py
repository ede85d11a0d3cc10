"""The optimizers by name. Only the selected one's code enters a stage's key."""

from dataclasses import dataclass

from retentia.components.naming import Entry, Table, entry

OPTIMIZERS = Table(
    "optimizer",
    {
        "adamw": Entry(
            # PyTorch's, under a name of ours: a run copies the package that an entry names.
            "retentia.components.optimizers.building:AdamW",
            "retentia.components.optimizers.table:AdamWSettings",
        ),
        "muon": entry("optimizers.muon", "Muon"),
        "m3": entry("optimizers.m3", "M3"),
        "dgd": entry("optimizers.dgd", "DGD"),
        "delta-momentum": entry("optimizers.delta_momentum", "DeltaMomentum"),
        "deep-momentum": entry("optimizers.deep_momentum", "DeepMomentum"),
    },
)


@dataclass(frozen=True)
class AdamWSettings:
    """PyTorch's AdamW, which also trains the weights that the other optimizers leave.

    Args:
        betas: The decay rates of the two moments.
        eps: Is added to the root of the second moment.
    """

    betas: tuple[float, float] = (0.9, 0.95)
    eps: float = 1e-8

    def __post_init__(self) -> None:
        if not all(0 <= beta < 1 for beta in self.betas) or self.eps < 0:
            raise ValueError("`betas` must be from 0 to below 1, and `eps` 0 or more.")
