"""The settings of InCA. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.naming import check_positive, check_share


@dataclass(frozen=True)
class InCASettings:
    """InCA: the model picks a class from the summaries of a shortlist.

    Args:
        shortlist: The classes that the model picks from. 1 takes the nearest.
        shrinkage: How far the covariance is shrunk towards a multiple of the identity.
        tag_tokens: The longest list of tags.
        summary_tokens: The longest summary of a class.
        summary_examples: The examples that a summary is written from.
    """

    shortlist: int = 3
    shrinkage: float = 0.9
    tag_tokens: int = 12
    summary_tokens: int = 16
    summary_examples: int = 8

    def __post_init__(self) -> None:
        check_share(self, "shrinkage")
        check_positive(self, *vars(self))
