"""The stage `train.finetune`."""

from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveInt

from retentia.components.data.chats import read_chats
from retentia.components.data.edits import load_edits
from retentia.components.data.examples import Example, load_examples, load_origin
from retentia.components.data.records import Record, refuse_contradictions, taught
from retentia.components.training.tuning_settings import TuningSettings
from retentia.orchestration import Context, stage
from retentia.pipelines.optimizer import ADAMW, OptimizerChoice
from retentia.pipelines.tuning import tune, tuning_settings

_CHECKED_BYTES = 8 * 2**20  # a larger file is first read when the stage runs


def _check(**options: Any) -> None:
    settings = tuning_settings(**options)
    if options["replay"]:
        settings.replayed_rows()
    for file in (options["chats"], options["replay"], options["validation"]):
        if file and file.is_file() and file.stat().st_size <= _CHECKED_BYTES:
            read_chats(file, lambda text: None)


@stage(settings=TuningSettings, check=_check, cpu="auto", gpu="auto", data_parallel=True)
def finetune(
    ctx: Context,
    model: Path,
    edits: Path | None = None,
    rehearsal: Path | None = None,
    *,
    chats: Path | None = None,
    replay: Path | None = None,
    validation: Path | None = None,
    length: PositiveInt | None = None,
    too_long: Literal["fail", "skip"] = "fail",
    optimizer: OptimizerChoice = ADAMW,
    checkpointing: bool = False,
    sharded: bool = False,
    **options: Any,
) -> None:
    """Fine-tune a model on chats, in full or with LoRA. Only the assistant's tokens have a loss.

    The loss covers each reply, the end of its turn, and any line break that the template puts after
    that. The template needs no `{% generation %}` marks. If it writes a past reply otherwise than a
    new one, as those of reasoning models do, each reply is learned in a sequence of its own. No
    chat is cut short, and one without a reply or with a tool call is refused.

    A step's loss is the mean over all its labelled tokens, so without dropout it does not depend on
    `accumulate` or on the number of workers. Chats are padded, not packed, and all are held in
    memory. In a mixture of experts, LoRA covers attention only, and routers get no auxiliary loss.

    Args:
        model: The model to train.
        edits: Facts from `data.edits`. Each is a chat of its question and its answer.
        rehearsal: From `cortex.rehearse`. The original's replies to its generic and nearby
            questions are replay data.
        chats: A file of chats to train on: `messages`, ShareGPT or Alpaca.
        replay: A file of chats to mix into each batch, so that the model keeps what they show.
        validation: A file of chats on which `val_loss` is taken.
        length: The most tokens in a chat, where that is fewer than the model's window holds.
        too_long: Whether a longer chat fails the stage, or is named and left out.
        batch: Chats in a step, over all workers and passes.
        checkpointing: Compute each sublayer again in the backward pass, to save memory.
        sharded: On several workers, use FSDP in place of DDP.
    """
    if not (chats or edits):
        raise ValueError("There is nothing to train on. Give `chats`, or under `needs` `edits`.")
    settings = tuning_settings(optimizer=optimizer, **options)
    facts = load_edits(edits) if edits else []
    refuse_contradictions(facts)

    from retentia.components.models.chat import Chat
    from retentia.components.models.context import check_window, window_size
    from retentia.components.models.folder import load_model, load_tokenizer
    from retentia.components.training.chats import ChatLabeller
    from retentia.components.training.language_model import prepare_sublayers
    from retentia.components.training.tuning import Shuffled, Tuning

    decoder, labeller = load_model(model, dtype="float32"), ChatLabeller(load_tokenizer(model))
    window = min(filter(None, (length, window_size(decoder))), default=None)
    skipped = ctx.note if too_long == "skip" else None
    own, replayed, held_out = (
        labeller.saved(read_chats(file, ctx.note), window, skipped) if file else []
        for file in (chats, replay, validation)
    )
    for number, fact in enumerate(map(Record.without_tests, facts), 1):
        if not (fact.question and fact.answer):
            raise ValueError(f"Record {number} is no chat: it needs a question and its answer.")
        own.append(labeller.chat(Chat.from_turns([fact.question, fact.answer]).messages))
        check_window(decoder, f"Record {number}", len(own[-1][0].tokens) - 1)
    replayed += map(labeller.example, _kept_replies(rehearsal, facts) if rehearsal else [])
    rows = settings.replayed_rows() if replayed else 0
    sources = [Shuffled(own, settings.batch - rows, settings.seed)]
    sources += [Shuffled(replayed, rows, settings.seed)] if rows else []
    prepare_sublayers(decoder, checkpointing=checkpointing, compiled=False)
    module = Tuning(decoder, settings, sources, {"val_loss": [x for y in held_out for x in y]})
    tune(ctx, module, model, "finetune", taught(facts), sharded=sharded)
    ctx.log({"chats": len(own), "replay_chats": len(replayed)})


def _kept_replies(rehearsal: Path, facts: list[Record]) -> list[Example]:
    if origin := load_origin(rehearsal):
        origin.check_protocol("batch")
        if facts and origin.facts != taught(facts):
            raise ValueError(
                "The rehearsal was made from other records than `edits` holds. "
                "Point both stages at the same data.edits stage."
            )
    return [x for x in load_examples(rehearsal) if x.kind != "fact" and x.answer]
