"""Content hashes of values, files and folders."""

import hashlib
import json
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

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


def digest_stream(file: BinaryIO) -> str:
    hashed = hashlib.sha256()
    while chunk := file.read(2**20):
        hashed.update(chunk)
    return hashed.hexdigest()[:_LENGTH]


def digest_file(path: Path) -> str:
    with path.open("rb") as file:
        return digest_stream(file)


def is_executable(path: Path) -> bool:
    return bool(path.stat().st_mode & stat.S_IXUSR)


def digest_listing(name: str, files: Mapping[str, str]) -> str:
    """A folder counts by its files. A file, listed as "", by its content and its suffix."""
    return digest_value([Path(name).suffix.lower(), files[""]] if "" in files else files)


def digest_path(path: Path) -> str:
    if not path.is_dir():
        return digest_listing(path.name, {"": digest_file(path)})
    files = {file.relative_to(path).as_posix(): digest_file(file) for file in content_files(path)}
    return digest_listing(path.name, files)


def is_content(name: str) -> bool:
    """Whether a relative path belongs to a user's folder."""
    return {"", "..", *_NOT_CONTENT}.isdisjoint(name.split("/"))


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
