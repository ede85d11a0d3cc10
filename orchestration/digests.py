"""Content hashes of values, files and folders."""

import hashlib
import json
import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

_LENGTH = 32  # hex digits of SHA-256
_NOT_CONTENT = {
    *(".git", ".cache", "__pycache__", ".ipynb_checkpoints", ".DS_Store"),
    *(".retentia", "results.duckdb", "results.duckdb.wal", "results.duckdb.draft"),
    *("mlflow.db", "mlflow.db-journal"),
}
_CREDENTIALS = re.compile(
    r"\.env\..+|.*\.(env|pem|key|p12|pfx|ppk|jks|keystore|kdbx)|id_(rsa|dsa|ecdsa|ed25519)[\w-]*"
    r"|[._]netrc|\.(envrc|pgpass|npmrc|pypirc|git-credentials)|kaggle\.json"
    r"|(credentials|secrets|client_secret.*|service.?account.*)\.(json|ya?ml|toml)",
    re.IGNORECASE,
)
_HARMLESS = re.compile(r"\.(git(ignore|attributes|keep)|keep|z(array|attrs|group|metadata))")
EXECUTABLE = "+x"  # ends such a file's digest in a listing

Skip = Callable[[str], bool]  # is asked the name of each file and folder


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
    return digest_listing(path.name, list_path(path))


def list_path(path: Path, skip: Skip | None = None) -> dict[str, str]:
    """Each file's digest by its name in a folder. An empty folder is listed as `name/`."""

    def mark(file: Path) -> str:
        return digest_file(file) + EXECUTABLE * is_executable(file)

    if not path.is_dir():
        return {"": mark(path)}
    named = ((each.relative_to(path).as_posix(), each) for each in content_entries(path, skip))
    return dict((f"{name}/", "") if each.is_dir() else (name, mark(each)) for name, each in named)


def is_content(name: str) -> bool:
    """Whether a relative path belongs to a user's folder."""
    return {"", "..", *_NOT_CONTENT}.isdisjoint(name.split("/"))


def holds_credentials(name: str) -> bool:
    return _CREDENTIALS.fullmatch(name) is not None


def is_private(name: str) -> bool:
    """Whether a file or folder of this name, met in a user's folder, must not leave it."""
    return (name.startswith(".") and not _HARMLESS.fullmatch(name)) or holds_credentials(name)


def content_files(folder: Path, skip: Skip | None = None) -> Iterator[Path]:
    return filter(Path.is_file, content_entries(folder, skip))


def content_entries(
    folder: Path, skip: Skip | None = None, _above: frozenset[Path] = frozenset()
) -> Iterator[Path]:
    """Files and empty subfolders in a fixed order, following links but never in a circle."""
    above = _above | {folder.resolve()}
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        path = Path(entry.path)
        if entry.name in _NOT_CONTENT or (skip and skip(entry.name)):
            continue
        if entry.is_dir() and path.resolve() not in above:
            yield from list(content_entries(path, skip, above)) or [path]
        elif entry.is_file():
            yield path
