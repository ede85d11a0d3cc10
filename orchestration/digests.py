"""Content hashes of values, files and folders."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

_LENGTH = 32  # hex digits of SHA-256
_NOT_CONTENT = {
    *(".git", ".cache", "__pycache__", ".ipynb_checkpoints", ".DS_Store"),
    *(".retentia", "results.duckdb", "results.duckdb.wal", "mlflow.db", "mlflow.db-journal"),
}


def digest_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:_LENGTH]


def digest_value(value: object) -> str:
    """Hash a JSON value. The order of a mapping's keys does not count."""
    return digest_bytes(json.dumps(value, sort_keys=True, separators=(",", ":")).encode())


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_LENGTH]


def content_files(folder: Path, _above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The files of a user's folder in a fixed order, following links but never in a circle."""
    real = folder.resolve()
    if real in _above:
        return
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name in _NOT_CONTENT:
            continue
        if entry.is_dir():
            yield from content_files(Path(entry.path), _above | {real})
        elif entry.is_file():
            yield Path(entry.path)
