"""The stage `cortex.consolidate`."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from retentia.components.cortex.settings import WRITES, ConsolidationSettings
from retentia.components.data.examples import load_origin
from retentia.components.data.records import Record, refuse_contradictions
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, Named, stage
from retentia.pipelines.optimizer import OptimizerChoice

DEFAULT = ConsolidationSettings()

Count = Annotated[int, Field(ge=1)]
CountOrZero = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


def _settings(**options: Any) -> ConsolidationSettings:
    if options["optimizer"] and options["optimizer"].name == "dgd":
        raise ValueError(
            "dgd needs the inputs of each matrix, which a write does not show. "
            "Use another optimizer."
        )
    return ConsolidationSettings(**{x.name: options[x.name] for x in fields(ConsolidationSettings)})


@stage(check=_settings, cpu="auto", gpu="auto", data_parallel=True)
def consolidate(
    ctx: Context,
    model: Path,
    rehearsal: Path,
    *,
    write: Annotated[str, Named(WRITES)] = DEFAULT.write,
    width: Count = DEFAULT.width,
    layers: str = DEFAULT.layers,
    init: Literal["linear", "copy"] = DEFAULT.init,
    whiten: bool = DEFAULT.whiten,
    experts: Literal["shared", "separate"] = DEFAULT.experts,
    attention: bool = DEFAULT.attention,
    fit: Literal["gradient", "closed_form", "both"] = DEFAULT.fit,
    ridge: Weight = DEFAULT.ridge,
    protocol: Literal["batch", "single"] = DEFAULT.protocol,
    optimizer: OptimizerChoice | None = None,
    lr: Positive = DEFAULT.lr,
    warmup: Annotated[float, Field(ge=0, le=1)] = DEFAULT.warmup,
    weight_decay: Weight = DEFAULT.weight_decay,
    clip: Weight = DEFAULT.clip,
    steps: Count | None = DEFAULT.steps,
    rounds: Count = DEFAULT.rounds,
    fact_batch: Count = DEFAULT.fact_batch,
    nearby_batch: CountOrZero = DEFAULT.nearby_batch,
    generic_batch: CountOrZero = DEFAULT.generic_batch,
    temperature: Positive = DEFAULT.temperature,
    top_k: Count = DEFAULT.top_k,
    tail: bool = DEFAULT.tail,
    alpha: Weight = DEFAULT.alpha,
    beta: Weight = DEFAULT.beta,
    retention_weight: Weight = DEFAULT.retention_weight,
    opening_share: Annotated[float, Field(ge=0, le=1)] = DEFAULT.opening_share,
    silence: Weight = DEFAULT.silence,
    loss_on: Literal["answer", "question_and_answer"] = DEFAULT.loss_on,
    average: Literal["example", "token"] = DEFAULT.average,
    seed: CountOrZero = DEFAULT.seed,
    dtype: Dtype = "auto",
    activation_checkpointing: bool = DEFAULT.activation_checkpointing,
    pack_tokens: Count | None = DEFAULT.pack_tokens,
) -> None:
    """Distil a rehearsal into FFN writes, so that the model no longer needs the context.

    Args:
        model: The model to edit, which is also the teacher.
        rehearsal: The examples from `cortex.rehearse`.
        write: `structural` adds FFN channels; `synaptic` adds low-rank products to the FFN's
            matrices; or your own `module:name`.
        width: New channels per layer for `structural`, the rank for `synaptic`.
        layers: The layers to write: `all`, or START:STOP as in Python, in layers or in percent
            of the depth. Quote it in YAML: '50%:'. Layers below the first cost nothing per step.
        init: How Structural channels start: as `nn.Linear` does, or as noisy copies of old ones.
        whiten: Train Structural channels in coordinates that whiten the FFN's input on nearby and
            generic examples. The paper does not.
        experts: In a mixture of experts, whether all share one Structural branch or each gets its
            own, of `width` channels. Synaptic products are always an expert's own.
        attention: Also add products of rank `width` to the written layers' attention projections.
        fit: How a Structural write is fitted. `closed_form` solves for the down projections that
            bring the student's states closest to the teacher's, and takes no steps. `both` starts
            the steps from that solution.
        ridge: The closed form's penalty on the down projection, as a share of the features' mean
            eigenvalue.
        protocol: `batch` writes all records into one model; `single` makes a separate model for
            each record.
        optimizer: A name, or {name, options}. By default AdamW with PyTorch's betas.
        lr: The peak learning rate, which then decays along a cosine. An optimizer's own `lr`
            takes its place.
        warmup: The share of the steps over which the learning rate rises.
        weight_decay: The decoupled weight decay.
        clip: The largest gradient norm; 0 for no clipping.
        steps: Optimizer steps (per record under `single`). By default `rounds` decides.
        rounds: How often each fact is drawn, at least, where `steps` is not given. The steps are
            this many, or more where the facts outnumber `fact_batch`.
        fact_batch: Examples per step that teach a fact.
        nearby_batch: Examples per step that keep answers to questions close to a fact.
        generic_batch: Examples per step that keep answers to generic questions.
        temperature: T, for both teacher and student.
        top_k: How many of the teacher's likeliest tokens are matched.
        tail: Count all other tokens as one more bucket, which makes a true KL. The paper does not.
        alpha: The weight of the hidden-state MSE.
        beta: The weight of the KL.
        retention_weight: The weight of nearby and generic examples, a fact's being 1.
        opening_share: The share of a nearby or generic example's weight that goes to its first
            token, where a taught answer intrudes most. The paper's is 0.
        silence: The weight of a penalty on what Structural channels add at the tokens of nearby
            and generic examples. The paper has none.
        loss_on: The tokens that the loss covers.
        average: Give equal weight to each example, or to each token.
        seed: Decides how the writes start and what each step draws.
        dtype: The frozen model's. `auto` is bfloat16 where the device computes it natively.
        activation_checkpointing: Recompute each layer in the backward pass, to save memory.
        pack_tokens: The longest packed sequence. By default it suits the device.
    """
    settings = _settings(**locals())

    from retentia.components.cortex.consolidation import consolidate_examples
    from retentia.components.cortex.distillation import WithOptimizer
    from retentia.components.cortex.exposure import ExposureReport
    from retentia.components.data.examples import load_examples
    from retentia.components.models.folder import load_model, load_tokenizer, save_edited

    if optimizer:
        settings = WithOptimizer(**vars(settings), optimizer=optimizer.chosen())
    examples, origin = load_examples(rehearsal), load_origin(rehearsal)
    taught = origin.facts if origin else ()
    if origin:
        origin.check_protocol(protocol)
    if protocol == "batch":
        refuse_contradictions([Record(*pair) for pair in taught])
    original = load_model(model, device=ctx.device, dtype=dtype)
    tokenizer, exposure = load_tokenizer(model), ExposureReport(settings)
    deltas = list(consolidate_examples(original, tokenizer, examples, settings, ctx, exposure.add))
    save_edited(ctx.output, model, deltas, editor=write, facts=taught)

    facts = {x.record for x in examples if x.kind == "fact" and x.record is not None}
    parameters = sum(tensor.numel() for tensor in deltas[0][1].values()) if deltas else 0
    ctx.log({"facts_written": len(facts), "parameters": parameters})
    if exposure.samples:
        ctx.log_samples(exposure.samples)
        ctx.log(exposure.summary())
    if not facts:
        ctx.note("Nothing was written: the rehearsal has no usable fact. The model is unchanged.")
