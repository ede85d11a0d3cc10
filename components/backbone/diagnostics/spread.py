"""The rolling spread of a training curve. Importing this does not import torch."""

from collections.abc import Mapping

import numpy


def rolling_spread(curve: Mapping[int, float], window: int, after: int) -> dict[int, float]:
    """The standard deviation of each `window` points beyond step `after`, by their last step."""
    steps = sorted(step for step in curve if step > after)
    if len(steps) < window:
        raise ValueError(
            f"{len(steps)} steps follow the warm-up of {after}, which is fewer than a `window` of "
            f"{window}. Shorten the window, or train for longer."
        )
    values = numpy.array([curve[step] for step in steps])
    # Each window alone: running sums would lose all precision after a spike.
    ends = range(window, len(steps) + 1)
    return {steps[end - 1]: float(values[end - window : end].std()) for end in ends}
