"""The settings of Cortex. Importing this does not import torch.

The defaults are those of `cortex.consolidate`. An editor's settings are a subclass that only gives
other defaults, and lists as `fixed` the fields that are no options of its own.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

from retentia.components.models.layer_ranges import check_layers, choose_layers
from retentia.components.naming import Chosen, Count, CountOrZero, Positive, Settings, Share, Weight

# Only the selected one's code enters a stage's key.
WRITES = {
    "structural": "retentia.components.cortex.writes.structural:StructuralWrite",
    "synaptic": "retentia.components.cortex.writes.synaptic:SynapticWrite",
}
STRUCTURAL_OPTIONS = ("whiten", "noise", "experts", "fit", "ridge")
AIMING_OPTIONS = ("init", "silence", "guard")
REPLAY_OPTIONS = ("replay", "replay_store", "replay_per_edit", "replayed", "replay_batch")


@dataclass(frozen=True)
class CortexSettings(Settings):
    """Cortex (arXiv 2610.20399): the write, the steps, replay and the loss.

    Args:
        write: `structural` adds FFN channels; `synaptic` adds low-rank products to the FFN's
            matrices; or your own `module:name`.
        width: New channels per layer for `structural`, the rank for `synaptic`.
        layers: The layers to write: `all`, or START:STOP as in Python, in layers or in percent
            of the depth. Quote it in YAML: '50%:'. Layers below the first cost nothing per step.
        attention: Also add products of rank `width` to the written layers' attention projections.
            Beside a write with `init: answers`, they have a hundredth of `lora_scale`.
        lora_scale: The factor on every low-rank product: LoRA's α / r. The paper's is 2.
        init: How G and U of Structural channels start: as `nn.Linear` does, as a `sample` of the
            FFN's own channels, which is the paper's way, or as a noisy `copy` of such a sample.
            With `answers`, each is open at one token of the answer and shut elsewhere, and `width`
            grows until every token has one. That is for an edit of one fact; others take `linear`.
            A Synaptic write knows only `linear` and `answers`, which makes each rank such a key.
        whiten: Train Structural channels in coordinates that whiten the FFN's input on nearby and
            generic examples. The paper does not.
        noise: Is added to those whitened inputs while they train, so that the channels do the same
            for states that differ a little, as under another wording. The paper has none.
        silence: The weight of a penalty on what Structural channels, or Synaptic products with
            `init: answers`, add at the tokens of nearby and generic examples. The paper has none.
        guard: In an edit of one fact, `silence` covers all those tokens at each step and adds them
            up, so that the few which open a channel are not lost in a mean.
        experts: In a mixture of experts, whether all share one Structural branch or each gets its
            own, of `width` channels. Synaptic products are always an expert's own.
        fit: How a Structural write is fitted. `closed_form` solves for the down projections that
            bring the student's states closest to the teacher's, and takes no steps. `both` starts
            the steps from that solution.
        ridge: The closed form's penalty on the down projection, as a share of the features' mean
            eigenvalue.
        optimizer: A name, or {name, options}. By default AdamW with PyTorch's betas.
        lr: The peak learning rate, which then decays along a cosine. An optimizer's own `lr`
            takes its place.
        warmup: The share of the steps over which the learning rate rises.
        weight_decay: The decoupled weight decay.
        clip: The largest gradient norm; 0 for no clipping.
        steps: Optimizer steps for one record. A batch takes that many for every `fact_batch`
            records.
        total_steps: In place of `steps`: those of an edit, however many records it has.
        epochs: In place of both: passes over all of an edit's examples, shuffled together, as in
            the paper. A kind's own batch size then only leaves that kind out, if it is 0.
        epoch_batch: Examples per step under `epochs`.
        stop_loss: End early, after a run of steps that drew every example of the facts and in
            which no token's KL was above this. 0 takes all steps.
        fact_batch: Examples per step that teach a fact.
        nearby_batch: Examples per step that keep answers to questions close to a fact.
        generic_batch: Examples per step that keep answers to generic questions.
        generic_per_edit: The generic examples of one edit. A sequence takes them in turn, in an
            order that the seed decides. Null for all.
        kept_tokens: How many tokens of a nearby or generic reply are trained on. Null for all.
        replay: `queries` answers stored queries anew with the previous model, `pairs` keeps their
            rehearsed answers, and `none` stores nothing.
        replay_store: The most queries that are stored. Beyond it, a random sample stays.
        replay_per_edit: The queries that a record adds to the store.
        replayed: The most stored queries that one edit replays.
        replay_batch: Replayed queries per step.
        temperature: T, for both teacher and student.
        top_k: How many of the teacher's likeliest tokens are matched.
        tail: Count all other tokens as one more bucket, which makes a true KL. The paper does not.
        renormalise: Give the teacher's top K all of its mass, as the paper does. The student's
            stays spread over the whole vocabulary, and there is no `tail`.
        alpha: The weight of the hidden-state MSE.
        mse_after_norm: The MSE takes the last layer's state after the final norm, where
            Transformers' `hidden_states` have it.
        beta: The weight of the KL.
        retention_weight: The weight of nearby and generic examples, a fact's being 1.
        opening_share: The share of a nearby or generic example's weight that goes to its first
            token, where a taught answer intrudes most. The paper's is 0.
        certain_end: Train the end of the turn as certain where it closes a taught answer. A teacher
            that answers in a transcript would go on to the next line.
        certain_answer: In an edit of one fact, train each token of the teacher's answer as certain.
            A small teacher may give its first token half of the mass, which leaves no margin.
        loss_on: The tokens that the loss covers.
        average: Give equal weight to each example, or to each token.
        seed: Decides how the writes start and what each step draws. Where the steps are too few
            for all of a record's examples, every seed draws from the same sample of them.
        activation_checkpointing: Recompute each layer in the backward pass, to save memory.
        pack_tokens: The longest packed sequence. By default it suits the device.
    """

    reseed: ClassVar[bool] = True  # each edit draws a seed, so that no two writes start alike
    background_tokens: ClassVar[int] = 16_384  # about the most, which bounds the memory
    silence_tokens: ClassVar[int] = 1024  # of those, that one step's penalty covers

    write: str = "structural"
    width: Count = 32
    layers: str = "50%:"
    attention: bool = False
    lora_scale: Positive = 1.0
    init: Literal["linear", "sample", "copy", "answers"] = "linear"
    whiten: bool = True
    noise: Weight = 0.0
    silence: Weight = 4.0
    guard: bool = False
    experts: Literal["shared", "separate"] = "shared"
    fit: Literal["gradient", "closed_form", "both"] = "gradient"
    ridge: Weight = 0.0

    optimizer: str | Chosen | None = None
    lr: Positive = 1e-2
    warmup: Share = 0.1
    weight_decay: Weight = 0.0
    clip: Weight = 1.0
    steps: Count = 72
    total_steps: Count | None = None
    epochs: Count | None = None
    epoch_batch: Count = 4
    stop_loss: Weight = 0.0
    fact_batch: Count = 12
    nearby_batch: CountOrZero = 5
    generic_batch: CountOrZero = 3
    generic_per_edit: Count | None = None
    kept_tokens: Count | None = None

    replay: Literal["queries", "pairs", "none"] = "queries"
    replay_store: CountOrZero = 100
    replay_per_edit: CountOrZero = 2
    replayed: CountOrZero = 50
    replay_batch: CountOrZero = 3

    temperature: Positive = 1.0
    top_k: Count = 32
    tail: bool = True
    renormalise: bool = False
    alpha: Weight = 0.0
    mse_after_norm: bool = False
    beta: Weight = 1.0
    retention_weight: Weight = 1.5
    opening_share: Share = 0.4
    certain_end: bool = True
    certain_answer: bool = False
    loss_on: Literal["answer", "question_and_answer"] = "answer"
    average: Literal["example", "token"] = "example"

    seed: CountOrZero = 0
    activation_checkpointing: bool = False
    pack_tokens: Count | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_layers(self.layers)
        if self.alpha == 0 and self.beta == 0:
            raise ValueError("alpha and beta are both 0, which leaves no loss. Raise one of them.")
        if self.epochs and self.total_steps:
            raise ValueError("`epochs` and a number of steps are both given. Remove one of them.")
        if self.fit != "gradient" and self.write == "synaptic":
            raise ValueError(
                f"fit '{self.fit}' solves for the down projection of new channels, and a synaptic "
                "write has none. Use write: structural, or fit: gradient."
            )
        if self.fit == "closed_form" and self.attention:
            raise ValueError(
                "fit 'closed_form' takes no gradient steps, so it would leave attention untrained. "
                "Use fit: both, or attention: false."
            )
        if getattr(self.optimizer, "name", self.optimizer) == "dgd":
            raise ValueError(
                "dgd needs the inputs of each matrix, which a write does not show. "
                "Use another optimizer."
            )

    @property
    def write_class(self) -> str:
        """As `module:name`."""
        return WRITES.get(self.write, self.write)

    @property
    def aims(self) -> bool:
        return self.init == "answers"

    def steps_for(self, records: int) -> int:
        """The optimizer steps of an edit that teaches so many records."""
        return self.total_steps or math.ceil(self.steps * max(1, records / self.fact_batch))

    def written_layers(self, depth: int) -> range:
        """The layers that `layers` selects in a model with `depth` of them."""
        return choose_layers(self.layers, depth, round_up=False)


@dataclass(frozen=True)
class EditorDefaults(CortexSettings):
    """A small write and small steps, since an editor mostly takes one record at a time."""

    fixed: ClassVar[tuple[str, ...]] = ("write", "seed")

    width: Count = 4
    layers: str = "75%:"
    init: Literal["linear", "sample", "copy", "answers"] = "answers"
    guard: bool = True
    steps: Count = 30
    fact_batch: Count = 8
    nearby_batch: CountOrZero = 1
    generic_batch: CountOrZero = 1
    kept_tokens: Count | None = 32
    replay_batch: CountOrZero = 1
    certain_answer: bool = True
