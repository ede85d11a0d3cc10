"""The settings of InCA. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.naming import Count, PositiveShare, Settings


@dataclass(frozen=True)
class InCASettings(Settings):
    """InCA: the model picks a class from the summaries of a shortlist.

    Args:
        shortlist: The classes that the model picks from. 1 takes the nearest.
        shrinkage: How far the covariance is shrunk towards a multiple of the identity.
        tag_tokens: The longest list of tags.
        summary_tokens: The longest summary of a class.
        summary_examples: The examples that a summary is written from.
    """

    shortlist: Count = 3
    shrinkage: PositiveShare = 0.9
    tag_tokens: Count = 12
    summary_tokens: Count = 16
    summary_examples: Count = 8
