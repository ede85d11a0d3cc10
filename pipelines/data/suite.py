"""The stage `data.suite`."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from retentia.components.evaluation.suites.reader import Dataset, Source, save_selection, select
from retentia.orchestration import Context, stage


def _check(**options: Any) -> None:
    if (source := Source(**options)).path:  # a dataset may need a download
        select(source, lambda _: None)


@stage(check=_check)
def suite(
    ctx: Context,
    *,
    suite: str,
    path: Path | None = None,
    dataset: Dataset | None = None,
    count: Annotated[int, Field(ge=1)] | None = None,
    seed: int | None = 0,
    shots: Annotated[int, Field(ge=0)] = 0,
    examples: Path | None = None,
    columns: dict[str, str] | None = None,
    name: Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")] | None = None,
) -> None:
    """Read a retention suite from files as they are published, or from a Hugging Face dataset.

    The suites have these columns, and are published in these GitHub repositories:

    - `mmlu` (hendrycks/test): `question, A, B, C, D, answer`, with or without a header, or
      `question, choices, answer`. The answer is A to D, or 0 to 3.
    - `simpleqa` (openai/simple-evals): `problem, answer`.
    - `gsm8k` (openai/grade-school-math): `question, answer`.
    - `bbh` (suzgunmirac/BIG-Bench-Hard): `input, target`, or the published list `examples`.
    - `humaneval` (openai/human-eval): `prompt, test, entry_point`.
    - `lambada` (cybertronai/bflm): `text`.
    - `perplexity`: `text`, or a text file, which is cut into passages of about 4,000 characters.

    Of a folder it takes a `test` subfolder, or files such as `test.jsonl` and `anatomy_test.csv`,
    or else those that name no split. Another split is taken only where it is alone, with a note. A
    file's name is its MMLU subject or BBH task. White space stays as it is in MMLU, LAMBADA,
    HumanEval and plain text. A dataset's own code is never run. Dataset folders are tested, and a
    download from the hub has not been run.

    Args:
        suite: mmlu, simpleqa, gsm8k, bbh, humaneval, lambada or perplexity.
        path: A file or a folder. Of a folder with several splits, the test split is taken.
        dataset: In place of `path`: `name` on the hub (with a `revision`) or a `folder`, and
            optionally `subset`, `split` and `examples` (a split). It needs the extra `datasets`.
        count: The most items to take; all by default. A larger count extends the same sample.
        seed: For drawing them. With null, the first are taken.
        shots: How many solved examples open each prompt, for mmlu, gsm8k and bbh.
        examples: A file or folder of those. By default, the dev or train split of the source.
        columns: The file's header for each column that it names in its own way.
        name: Names its metrics, where two stages have the same suite. By default the suite's.
    """
    source = Source(suite, path, dataset, count, seed, shots, examples, columns, name)
    selection = select(source, ctx.note)
    save_selection(selection, ctx.output)
    ctx.log({"items": len(selection.items)})
