"""The stage `data.corpus`."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from retentia.components.corpus.documents import TextDataset
from retentia.components.corpus.settings import Pretrained, Settings
from retentia.orchestration import Context, ModelSource, stage


def _settings(**options: Any) -> Settings:
    for name in ("text", "validation_text"):
        if (given := options[name]) == []:
            raise ValueError(f"`{name}` is an empty list. Name a file, or set it to null.")
        options[name] = [given] if isinstance(given, Path) else given or []
    if isinstance(source := options["tokenizer"], ModelSource):
        options["tokenizer"] = Pretrained(source.folder or source.name, source.revision)
    return Settings(**options)


@stage(check=lambda **options: _settings(**options).check_files(), cpu="auto")
def corpus(
    ctx: Context,
    *,
    text: Path | list[Path] | None = None,
    dataset: TextDataset | None = None,
    column: str = "text",
    tokenizer: Literal["bytes", "bpe"] | ModelSource = "bytes",
    vocabulary: Annotated[int, Field(ge=257, le=2**22)] | None = None,
    validation: Annotated[float, Field(gt=0, lt=1)] = 0.05,
    validation_bytes: Annotated[int, Field(ge=1)] | None = Settings.validation_bytes,
    validation_text: Path | list[Path] | None = None,
    shard_tokens: Annotated[int, Field(ge=1)] = Settings.shard_tokens,
    seed: int = 0,
) -> None:
    """Turn text into shards of tokens to train on, with a part held out.

    It logs `train_tokens`, `validation_tokens`, `vocabulary` and `bytes_per_token`. A document is a
    row of JSON, JSON Lines or Parquet, a string in a JSON list, or the whole of any other file. A
    folder is read in the order of its names, with its subfolders. Rows without text, and a folder's
    hidden, empty and binary files (PDF too), are skipped with a note. The first 8 MiB of local
    files are checked while planning.

    The end token stands between documents, and text that spells a special token stays text. `bytes`
    has UTF-8's bytes as 0 to 255, and the end token as 256. `bpe` is trained on an even sample of
    at most 64 MiB, and its end token is the last. A model's tokenizer gets no start token, and a
    note says if it changes any text. The tokens never depend on the number of cores.

    The held-out text is the same for every tokenizer, so bits per byte can be compared. Nothing is
    shuffled, and the cut may fall within a document. Where the end of the text is unlike the rest,
    give `validation_text`.

    The text is streamed through a scratch file, so the stage needs its unpacked size in free disk,
    and holds only a row in memory. The output has `corpus.json`, `tokenizer/`, and shards such as
    `train-00000.bin` in little-endian `uint16`, or `uint32` above 65,536 tokens.

    Args:
        text: A file, folder or URL, or a list of them: plain text, JSON Lines or Parquet, gzipped
            or not. With neither this nor `dataset`, 1 MB of invented biographies.
        dataset: In place of `text`: `name` on the hub (with a `revision`) or a `folder`, and
            optionally `subset`, `split` and `rows` (the most to take). It needs the extra
            `datasets`.
        column: Where a row has its text.
        tokenizer: `bytes`, `bpe` (trained on the training text), or a model's hub name or folder.
        vocabulary: How many tokens `bpe` has; 4,096 by default.
        validation: The share of the text that is held out, from its end.
        validation_bytes: The most that this share may come to. With null, no limit.
        validation_text: Files to validate on, in place of that share.
        shard_tokens: The tokens in a shard, which is the least that a machine downloads.
        seed: For the invented biographies.
    """
    from retentia.components.corpus.tokens import Corpus
    from retentia.components.corpus.writing import build_corpus

    settings = _settings(
        text=text,
        dataset=dataset,
        column=column,
        tokenizer=tokenizer,
        vocabulary=vocabulary,
        validation=validation,
        validation_bytes=validation_bytes,
        validation_text=validation_text,
        shard_tokens=shard_tokens,
        seed=seed,
    )
    threads = int(os.environ.get("OMP_NUM_THREADS") or 1)  # a worker sets it to the cores granted
    build_corpus(settings, ctx.output, threads, ctx.note, partial(ctx.progress, unit="bytes"))
    made = Corpus(ctx.output)
    ctx.log(
        {
            "train_tokens": made.count("train"),
            "validation_tokens": made.count("validation"),
            "vocabulary": made.vocabulary,
            "bytes_per_token": made.byte_count("train") / max(1, made.count("train")),
        }
    )
