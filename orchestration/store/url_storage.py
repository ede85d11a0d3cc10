"""A store at an fsspec URL, with a cache on each machine."""

import contextlib
import errno
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from retentia.orchestration.errors import UsageError
from retentia.orchestration.store.folder_storage import remove_path
from retentia.orchestration.store.outage import Outage, Result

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
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise  # it is this machine's disk
        raise OSError(f"{url} cannot be used: {error}") from error


class UrlStorage:
    remote = True

    def __init__(self, url: str, cache: Path) -> None:
        self.location = url
        self.root = cache
        self._files, self._top = open_url(url)
        self._outage = Outage()

    def require_access(self) -> None:
        """Asks once, since a store that has not answered yet is more likely wrong than away."""
        try:
            with contextlib.suppress(FileNotFoundError):
                self._files.cat_file(self._path("format.json"))
        except Exception as error:
            raise UsageError(
                f"The store {self.location} cannot be used: {str(error).rstrip('.')}. Its "
                "credentials and endpoint come from the environment of each machine; for S3, "
                "from AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
            ) from None

    def read(self, name: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return bytes(self._ask(lambda: self._files.cat_file(self._path(name))))
        return None

    def write(self, name: str, data: bytes, *, wait: bool = True) -> None:
        self._ask(lambda: self._files.pipe_file(self._writable(name), data))

    def create(self, name: str, data: bytes, *, wait: bool = True) -> bool:
        try:
            self._ask(lambda: self._files.pipe_file(self._writable(name), data, mode="create"))
        except OSError:
            # Servers word a refusal differently, and may refuse our own request when it is resent.
            if (found := self.read(name)) is None:
                raise
            return found == data
        return True

    def flush(self) -> None:
        """A server has stored what it has accepted."""

    def sizes(self, prefix: str) -> dict[str, int]:
        top = f"{self._path(prefix)}/"
        with contextlib.suppress(FileNotFoundError):
            found = self._ask(lambda: self._files.find(top, detail=True)).items()
            return {p.removeprefix(top): info["size"] for p, info in found if p.startswith(top)}
        return {}

    def list(self, prefix: str) -> list[str]:
        top = self._path(prefix)
        with contextlib.suppress(FileNotFoundError):
            if "s3" in self._files.protocol:
                return self._ask(lambda: sorted(set(self._s3_names(top))))
            found = self._ask(lambda: self._files.ls(top, detail=True))
            paths = {info["name"].rstrip("/") for info in found} - {top}
            return sorted({path.rpartition("/")[2] for path in paths})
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

    def _s3_names(self, top: str) -> Iterator[str]:
        """Asked for a missing folder, `ls` lists its parent: for each new key, all keys."""
        bucket, _, below = f"{top}/".partition("/")
        asked = {"Bucket": bucket, "Prefix": below, "Delimiter": "/"}
        while True:
            page = self._files.call_s3("list_objects_v2", **self._files.req_kw, **asked)
            paths = [each["Key"] for each in page.get("Contents", ())]
            paths += [each["Prefix"] for each in page.get("CommonPrefixes", ())]
            yield from filter(None, (path.removeprefix(below).rstrip("/") for path in paths))
            if not page.get("IsTruncated"):
                return
            asked["ContinuationToken"] = page["NextContinuationToken"]

    def _ask(self, call: Callable[[], Result]) -> Result:
        with as_os_error(self.location):
            return self._outage.outlast(call)

    def _each(self, names: Sequence[str], act: Callable[[str], object]) -> None:
        """File by file: fsspec's calls on lists read `*` and `[` in a name as patterns."""
        with ThreadPoolExecutor(_TRANSFERS) as pool:
            list(pool.map(self._ask, [partial(act, name) for name in names]))

    def _path(self, name: str) -> str:
        return f"{self._top}/{name}".rstrip("/")

    def _writable(self, name: str) -> str:
        if not self._files.async_impl:  # object stores, which are all asynchronous, have no folders
            self._files.makedirs(self._path(name).rpartition("/")[0], exist_ok=True)
        return self._path(name)
