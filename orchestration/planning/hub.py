"""Pins each hub model to a commit, once per workspace, so that cached work needs no network."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from retentia.orchestration.digests import digest_value
from retentia.orchestration.store.folder_storage import write_whole

HUB_NAME = re.compile(r"(?P<name>\w[\w.\-]*(/\w[\w.\-]*)?)(@(?P<revision>[\w.\-/]+))?")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_TIMEOUT_SECONDS = 15


class UnavailableModel(Exception):
    pass


class HubPins:
    def __init__(self, folder: Path, *, refresh: bool = False) -> None:
        self._folder = folder
        self._refresh = refresh
        self._seen: dict[tuple[str, str], str | UnavailableModel] = {}

    def commit(self, name: str, revision: str | None) -> str:
        wanted = (name, revision or "main")
        if wanted not in self._seen:
            try:
                self._seen[wanted] = self._pin(*wanted)
            except UnavailableModel as error:
                self._seen[wanted] = error
        found = self._seen[wanted]
        if isinstance(found, UnavailableModel):
            raise found
        return found

    def pinned(self) -> list[tuple[str, str, str]]:
        """The name, revision and commit of each model met so far."""
        return [(*wanted, found) for wanted, found in self._seen.items() if isinstance(found, str)]

    def adopt(self, pins: Iterable[tuple[str, str, str]]) -> None:
        self._seen |= {(name, revision): commit for name, revision, commit in pins}

    def _pin(self, name: str, revision: str) -> str:
        if _COMMIT.fullmatch(revision):
            return revision
        pin = self._folder / f"{digest_value([name, revision])}.json"
        if pin.exists() and not self._refresh:
            return str(json.loads(pin.read_bytes())["commit"])
        commit = _ask_hub(name, revision, or_cache=not self._refresh)
        write_whole(
            pin, json.dumps({"name": name, "revision": revision, "commit": commit}).encode()
        )
        return commit


def _ask_hub(name: str, revision: str, *, or_cache: bool) -> str:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    try:
        url = hf_hub_url(name, "config.json", revision=revision)
        if commit := get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS).commit_hash:
            return commit
        cause = "the hub named no commit"
    except Exception as error:  # the HTTP client's errors share no base with the hub's
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = f"the hub answered {status}" if status else "the hub cannot be reached"
    if or_cache:
        cached = try_to_load_from_cache(name, "config.json", revision=revision)
        if isinstance(cached, str):
            return Path(cached).parent.name  # snapshots/<commit>/config.json
    raise UnavailableModel(
        f"the model '{name}' is not a folder here and cannot be downloaded: {cause}. "
        "Check the name and the network; a gated or private model needs `hf auth login`."
    )
