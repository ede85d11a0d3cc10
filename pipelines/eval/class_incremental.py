"""The stage `eval.class_incremental`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from retentia.components.incremental.intents import load_groups
from retentia.components.incremental.table import METHODS
from retentia.components.models.precision import Dtype
from retentia.orchestration import Context, stage
from retentia.pipelines.choice import Choice, named


class MethodChoice(Choice):
    table = METHODS
    name: Annotated[str, named(METHODS)]


_HOPE = MethodChoice(name="hope")


@stage(cpu="auto", gpu="auto")
def class_incremental(
    ctx: Context,
    model: Path,
    classes: Path,
    *,
    method: MethodChoice = _HOPE,
    dtype: Dtype = "auto",
    seed: int = 0,
) -> None:
    """Learn groups of classes in turn without replay, and classify among all classes so far.

    Every method answers with the likeliest label after the text and `Intent:`. After each group it
    logs `accuracy`, `accuracy_groupN` and `forgetting`, the mean fall of the earlier groups from
    their best accuracy. That includes the fall that comes from having more labels to choose from.

    Args:
        model: Any model. It is not changed.
        classes: The output of data.intents.
        method: hope, icl, ewc, inca or your own module:name; or {name, options}.
        dtype: Of the model. What a method learns is kept in float32.
        seed: For the order of EWC's batches and of ICL's prompt.
    """
    from retentia.components.incremental.interface import Classifier, learn_in_turn, scores
    from retentia.components.models.folder import load_model, load_tokenizer

    groups, rounds = load_groups(classes), []
    loaded = load_model(model, device=ctx.device, dtype=dtype).requires_grad_(False)
    if getattr(loaded, "levels", None):
        ctx.note("This model has a CMS of its own, which also learns within every prompt.")
    classifier = METHODS.build(method.chosen(), Classifier, loaded, load_tokenizer(model), seed)
    ctx.progress(0, len(groups), "groups")
    for answers in learn_in_turn(classifier, groups):
        rounds.append(answers)
        ctx.log(scores(rounds), len(rounds), percent=True)
        ctx.log_samples(asdict(answer) | {"right": answer.right} for answer in answers)
        ctx.progress(len(rounds), len(groups), "groups")
