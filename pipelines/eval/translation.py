"""The stage `eval.translation`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydantic import PositiveInt

from retentia.components.incremental.languages import load_languages
from retentia.components.models.precision import Dtype
from retentia.components.streaming.level_settings import ConversionSettings
from retentia.orchestration import Context, stage


@dataclass(frozen=True)
class TranslationLevels(ConversionSettings):
    """There is a level for each of `periods`."""

    rate: float = 0.3
    layers: str = "60%:90%"


@stage(cpu="auto", gpu="auto")
def translation(
    ctx: Context,
    model: Path,
    languages: Path,
    *,
    levels: TranslationLevels | None = None,
    prompt_tokens: PositiveInt = 2048,
    into: str = "English",
    dtype: Dtype = "auto",
) -> None:
    """Learn new languages in context, apart and in sequence, and score translations by ChrF.

    The score is sacrebleu's ChrF, from 0 to 100, of greedy translations. The invented languages
    have 12 words each and their own word orders, and their tests are new combinations of known
    words.

    Args:
        model: Any model. It is not changed.
        languages: The output of data.languages.
        levels: The CMS that reads the examples, with the options of hope.convert. With null the
            model is frozen, and has only its prompt.
        prompt_tokens: The prompt holds the latest examples that fit in so many, and in the window.
        into: What the prompt calls the targets' language.
        dtype: Of the model. What the levels learn is kept in float32.
    """
    from retentia.components.incremental.translation import Translator, learn_languages, scores
    from retentia.components.models.folder import load_model, load_tokenizer

    taught, outcomes = load_languages(languages), []
    loaded = load_model(model, device=ctx.device, dtype=dtype).requires_grad_(False)
    if getattr(loaded, "levels", None):
        ctx.note("This model has a CMS of its own, which also learns within every prompt.")
    new = partial(Translator, loaded, load_tokenizer(model), levels, prompt_tokens, into)
    for outcome in learn_languages(new, taught):
        outcomes.append(outcome)
        ctx.log_samples(outcome.samples())
        ctx.progress(len(outcomes), 2 * len(taught), "tests")
    ctx.log(scores(outcomes))
    rows = [
        {"language": x.language.name, "learned": x.protocol, "ChrF": f"{x.chrf:.1f}"}
        | {"examples in the prompt": f"{x.in_prompt} of {len(x.language.examples)}"}
        for x in outcomes
    ]
    ctx.show("Translation", rows)
