"""What a corpus folder says of itself. It is written last, so a folder that has it is whole."""

from dataclasses import asdict, dataclass
from pathlib import Path

from retentia.components.versioned import read_versioned, write_versioned

MANIFEST = "corpus.json"
TOKENIZER = "tokenizer"  # the folder
FORMAT = 1


@dataclass(frozen=True)
class Split:
    shards: dict[str, int]  # file -> tokens, in order
    bytes: int  # of the text in UTF-8; end tokens count for nothing


@dataclass(frozen=True)
class Manifest:
    vocabulary: int
    end_token: int
    dtype: str  # NumPy's name for a token in a shard
    digest: str  # of the tokenizer
    tokenizer_files: list[str]
    splits: dict[str, Split]


def write_manifest(manifest: Manifest, folder: Path) -> None:
    write_versioned(folder / MANIFEST, asdict(manifest), FORMAT)


def read_manifest(folder: Path) -> Manifest:
    missing = f"{folder} is no corpus: it has no {MANIFEST}. Give the output of data.corpus."
    fields = read_versioned(folder / MANIFEST, FORMAT, missing)
    try:
        splits = {name: Split(**split) for name, split in fields.pop("splits").items()}
        return Manifest(**fields, splits=splits)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{folder / MANIFEST} is damaged: {error!r}.") from error
