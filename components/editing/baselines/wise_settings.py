"""The settings of WISE. Importing this does not import torch."""

from dataclasses import dataclass

from retentia.components.naming import Count, CountOrZero, Positive, PositiveShare, Settings, Weight


@dataclass(frozen=True)
class WiseSettings(Settings):
    """WISE (arXiv 2405.14768) trains a side copy of one down projection, and routes to it.

    Margins are in units of that projection's mean output length on the generic questions, so
    that they carry over between models.

    A query uses the side copy W′ only if its indicator, the mean of ‖a (W′ − W)‖ over its tokens,
    exceeds a threshold. Any other query gets exactly the original's logits. Retentia's generation
    routes each prompt once. A plain `model(...)` call routes each row, and calls that continue its
    cache keep those routes. Of the rehearsal, only the generic examples are used. No other editor
    can build on the result.

    It departs from the paper in these ways:

    - The paper has plain SGD and masks of 20 %: `whiten: 0`, `mask_ratio: 0.2`. On SmolLM2-135M
      each edit then overwrites most earlier ones. With more than one shard, lower `mask_ratio`.
    - The tokens with which the template opens every prompt do not count towards the indicator, and
      prefixes are the first words of generic replies.
    - The threshold is set anew after each edit, above the generic questions. Where the two kinds
      overlap, it minimises the sum of their shares of errors. `edits_routed_to_side` and
      `generic_routed_to_side` show the outcome.
    - Queries are served from the Ties merge (arXiv 2306.01708) of all shards so far, the unfinished
      one too. This is WISE-Merge, not WISE-Retrieve.

    Args:
        layer: The side memory's layer, negative from the end. By default at 85% of the depth.
        steps: The most SGD steps for one record.
        lr: The learning rate. A step is at most this long, in the same units.
        whiten: How strongly a step spares the directions that generic questions share. 0 is the
            paper's plain SGD.
        stop_loss: Stop once the loss of a record's step is below this.
        prefixes: How many copies of the question get a random prefix.
        irrelevant: Generic questions per step, for the margin loss.
        alpha: The indicator of an irrelevant query is to stay below this.
        beta: The indicator of an edit is to exceed this.
        gamma: The least distance between the two.
        threshold_ratio: The routing threshold, as a share of the edits' lowest indicator. It is
            raised where generic questions would pass it.
        mask_ratio: ρ, the share of the entries that a shard may change. The paper's is 0.2.
        edits_per_shard: How many records go into a shard before the next is begun.
        shards: k, how many shards are merged before their result becomes the next ones' start.
        density: The share of each shard's entries that Ties keeps, the largest first.
    """

    layer: int | None = None
    steps: Count = 15
    lr: Positive = 3.0
    whiten: Weight = 10.0
    stop_loss: Weight = 0.1
    prefixes: CountOrZero = 3
    irrelevant: Count = 16
    alpha: Weight = 0.25
    beta: Weight = 1.0
    gamma: Weight = 0.5
    threshold_ratio: Positive = 0.8
    mask_ratio: PositiveShare = 1.0
    edits_per_shard: Count = 500
    shards: Count = 2
    density: PositiveShare = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.beta <= self.alpha:
            raise ValueError("beta must exceed alpha, or edits and other queries look alike.")

    def side_layer(self, depth: int) -> int:
        """The layer in a model with `depth` of them."""
        if self.layer is not None and not -depth <= self.layer < depth:
            raise ValueError(f"layer {self.layer} is not among the model's 0 to {depth - 1}.")
        return depth * 85 // 100 if self.layer is None else self.layer % depth
