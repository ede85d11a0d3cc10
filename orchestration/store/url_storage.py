"""A store at an fsspec URL, with a cache on each machine."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from retentia.orchestration.errors import UsageError
from retentia.orchestration.store.folder_storage import remove_path

_TRANSFERS = 16  # at once


def open_url(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path in it."""
    import fsspec

    try:
        return fsspec.url_to_fs(url, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        fix = " The extra `s3` brings it." if url.startswith("s3:") else ""
        raise UsageError(f"{url} cannot be opened: {error}.{fix}") from None


@contextlib.contextmanager
def as_os_error(url: str) -> Iterator[None]:
    """Each back end has errors of its own, and few of them say what was being reached."""
    try:
        yield
    except (FileNotFoundError, UsageError):
        raise
    except Exception as error:
        raise OSError(f"{url} cannot be used: {error}") from error


class UrlStorage:
    remote = True

    def __init__(self, url: str, cache: Path) -> None:
        self.location = url
        self.root = cache
        self._files, self._top = open_url(url)

    def read(self, name: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError), as_os_error(self.location):
            return bytes(self._files.cat_file(self._path(name)))
        return None

    def write(self, name: str, data: bytes) -> None:
        with as_os_error(self.location):
            self._files.pipe_file(self._writable(name), data)

    def create(self, name: str, data: bytes) -> bool:
        try:
            with as_os_error(self.location):
                self._files.pipe_file(self._writable(name), data, mode="create")
        except OSError:
            # Servers word a refusal differently, and may refuse our own request when it is resent.
            if (found := self.read(name)) is None:
                raise
            return found == data
        return True

    def sizes(self, prefix: str) -> dict[str, int]:
        top = f"{self._path(prefix)}/"
        with contextlib.suppress(FileNotFoundError), as_os_error(self.location):
            found = self._files.find(top, detail=True).items()
            return {p.removeprefix(top): info["size"] for p, info in found if p.startswith(top)}
        return {}

    def list(self, prefix: str) -> list[str]:
        top = self._path(prefix)
        with contextlib.suppress(FileNotFoundError), as_os_error(self.location):
            paths = [path.rstrip("/") for path in self._files.ls(top, detail=False)]
            return sorted({path.rpartition("/")[2] for path in paths if path != top})
        return []

    def remove(self, name: str) -> None:
        def remove_one(blob: str) -> None:
            with contextlib.suppress(FileNotFoundError):
                self._files.rm_file(self._path(blob))

        self._each([f"{name}/{below}" for below in self.sizes(name)] or [name], remove_one)
        remove_path(self.root / name)

    def upload(self, names: Sequence[str]) -> None:
        self._each(names, lambda n: self._files.put_file(str(self.root / n), self._writable(n)))

    def download(self, names: Sequence[str], prefix: str, folder: Path) -> None:
        top = self._path(prefix)
        self._each(names, lambda name: self._files.get_file(f"{top}/{name}", str(folder / name)))

    def _each(self, names: Sequence[str], act: Callable[[str], object]) -> None:
        """File by file: fsspec's calls on lists read `*` and `[` in a name as patterns."""
        with as_os_error(self.location), ThreadPoolExecutor(_TRANSFERS) as pool:
            list(pool.map(act, names))

    def _path(self, name: str) -> str:
        return f"{self._top}/{name}".rstrip("/")

    def _writable(self, name: str) -> str:
        if not self._files.async_impl:  # object stores, which are all asynchronous, have no folders
            self._files.makedirs(self._path(name).rpartition("/")[0], exist_ok=True)
        return self._path(name)
