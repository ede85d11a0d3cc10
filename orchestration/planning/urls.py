"""Inputs that lie at a URL. The planner hashes them, and each machine downloads them once."""

from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from retentia.orchestration.digests import (
    digest_listing,
    digest_path,
    digest_stream,
    digest_value,
    is_content,
)
from retentia.orchestration.store.folder_storage import remove_path
from retentia.orchestration.store.outage import Outage
from retentia.orchestration.store.storage import cache_folder
from retentia.orchestration.store.url_storage import as_os_error, open_url

_VERSIONS = ("ETag", "etag", "md5Hash", "generation", "mtime", "LastModified", "Last-Modified")


class RemoteInput:
    def __init__(self, url: str) -> None:
        self._url = url
        self._system, self._path = open_url(url)
        self.name = PurePosixPath(urlsplit(url).path).name.lstrip(".") or "input"

    @property
    def size(self) -> int:
        return sum(info.get("size") or 0 for info in self._files.values())

    def stamp(self) -> str | None:
        """What changes whenever the content does, if the server tells anything like that."""
        marks = {
            name: [str(info[field]) for field in _VERSIONS if info.get(field)]
            for name, info in self._files.items()
        }
        return digest_value([marks, self.size]) if all(marks.values()) else None

    def digest(self) -> str:
        """The same as that of a copy on disk."""
        digests = {}
        for name in self._files:
            # With a block size of 0, HTTP is read as a stream and needs no range requests.
            options = {"block_size": 0} if self._url.startswith("http") else {}
            with as_os_error(self._url), self._system.open(self._at(name), **options) as file:
                digests[name] = digest_stream(file)
        return digest_listing(self.name, digests)

    def fetch(self, digest: str) -> Path:
        from filelock import FileLock

        home = cache_folder() / "inputs" / digest_value([self.name, digest])
        copy, draft = home / "whole" / self.name, home / "draft" / self.name
        with FileLock(home / "fetch.lock"):
            if not copy.exists():
                remove_path(draft.parent)
                try:
                    self._download(draft)
                except FileNotFoundError:
                    raise ValueError(f"{self._url} has gone since the run was planned.") from None
                if digest_path(draft) != digest:
                    raise ValueError(f"{self._url} has changed since the run was planned.")
                draft.parent.rename(copy.parent)
        return copy

    def _download(self, copy: Path) -> None:
        outage = Outage()
        with as_os_error(self._url):
            names = outage.outlast(self._list)
            (copy.parent if "" in names else copy).mkdir(parents=True)
            for name in names:
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                outage.outlast(partial(self._system.get_file, self._at(name), str(copy / name)))

    @cached_property
    def _files(self) -> dict[str, dict[str, Any]]:
        with as_os_error(self._url):
            return self._list()

    def _list(self) -> dict[str, dict[str, Any]]:
        """By their names below the URL. A single file has the empty name."""
        info = self._system.info(self._path)
        if info["type"] != "directory":
            return {"": info}
        found = self._system.find(self._path, detail=True).items()
        top = f"{self._path.rstrip('/')}/"
        named = {path.removeprefix(top): info for path, info in found if not path.endswith("/")}
        return {name: info for name, info in named.items() if is_content(name)}

    def _at(self, name: str) -> str:
        return f"{self._path.rstrip('/')}/{name}" if name else self._path
