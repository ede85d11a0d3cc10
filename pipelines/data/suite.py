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
