"""The stage `train.language_model`."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from retentia.components.training.settings import TrainingSettings
from retentia.orchestration import Context, stage
from retentia.pipelines.backbone import Backbone
from retentia.pipelines.optimizer import ADAMW, OptimizerChoice, training_settings

_NEW = Backbone()


@stage(
    settings=TrainingSettings,
    check=training_settings,
    gpu="auto",
    data_parallel=True,
    on_demand=("corpus",),
    memory="retentia.pipelines.training_memory:language_model",
)
def language_model(
    ctx: Context,
    corpus: Path,
    model: Path | None = None,
    *,
    backbone: Backbone = _NEW,
    length: Annotated[int, Field(ge=1)] = 128,
    optimizer: OptimizerChoice = ADAMW,
    validation_tokens: Annotated[int, Field(ge=1)] = 65_536,
    separate_documents: bool = False,
    compile: bool = False,
    checkpointing: bool = False,
    sharded: bool = False,
    **options: Any,
) -> None:
    """Train a decoder to predict the next token.

    Row i of a batch always comes from the i-th of `batch` equal stretches of the corpus, so a
    worker fetches only its own shards. A stretch's windows come once in each epoch, shuffled, and
    from the second epoch shifted. The rate rises over `schedule.warmup`, holds, and falls to zero
    over the last `schedule.decay`. In `backbone`, `ffn_width` defaults to 8/3 of the width, and
    `parameters: N` chooses it so that the model has N weights.

    Each step logs `loss`, `grad_norm` before clipping, `lr`, `tokens_per_second` and
    `peak_memory_mib`, which is a GPU's tensors or else the resident memory. Validation logs
    `val_loss` in nats per token, and `val_bits_per_byte`. A loss or gradient that is not finite
    fails the stage. Weights are tried on held-out text before they are saved, so the last good
    checkpoint stays.

    Args:
        corpus: The output of data.corpus.
        model: A model to go on training, in place of a new `backbone`.
        backbone: `width`, `layers`, `ffn_width`, `tie_embeddings`, and the parts `mixer`, `channel`
            and `residual`, each a name or {name, options}.
        batch: Sequences in a step, over all workers and passes.
        length: Tokens in a sequence.
        validation_tokens: At most about so many held-out tokens are scored.
        separate_documents: Let no token see an earlier document of its sequence.
        compile: Run the sublayers through `torch.compile`.
        checkpointing: Compute each sublayer again in the backward pass, to save memory. With a
            CMS, each span of segments.
        sharded: On several workers, use FSDP in place of DDP.
        seed: Decides the first weights and the order of the text.
    """
    from retentia.components.backbone.model import build_model, idle_parts
    from retentia.components.corpus.tokens import Corpus
    from retentia.components.models.context import check_window
    from retentia.components.models.folder import load_tokenizer, save_trained
    from retentia.components.training.distributed import whole_tensors
    from retentia.components.training.language_model import (
        LanguageModelling,
        load_with_corpus,
        prepare_sublayers,
    )

    settings = training_settings(optimizer=optimizer, **options)
    decoder: Any
    if model is None:
        text = Corpus(corpus, ctx.fetch)
        text.copy_tokenizer(ctx.output)
        decoder = build_model(
            backbone.architecture(), text.vocabulary, text.end_token, settings.seed
        )
    elif backbone == _NEW:
        decoder, text = load_with_corpus(model, corpus, ctx.fetch)
        load_tokenizer(model).save_pretrained(ctx.output)
    else:
        raise ValueError("A `model` has its own architecture. Leave out either it or `backbone`.")
    check_window(decoder, "A sequence", length)
    for remark in idle_parts(decoder, length):
        ctx.note(remark)
    if settings.schedule.warmup_steps(settings.steps) > settings.steps:
        ctx.note("The warm-up is longer than the run, so the rate never reaches `lr`.")
    prepare_sublayers(decoder, checkpointing=checkpointing, compiled=compile)
    module = LanguageModelling(
        decoder, text, settings,
        length=length, validation_tokens=validation_tokens, separate_documents=separate_documents,
    )  # fmt: skip
    module.fit(ctx, sharded=sharded)
    save_trained(decoder, ctx.output, model, whole_tensors(decoder.state_dict()))
    tokens = settings.steps * settings.batch * length
    ctx.log({"parameters": decoder.num_parameters(), "epochs": tokens / text.count("train")})
