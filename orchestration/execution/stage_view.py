"""What a stage can see, so that its records tell the user's data from a secret."""

import contextlib
import json
import mmap
import re
import zipfile
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path

from retentia.orchestration.digests import content_files, holds_credentials, is_private
from retentia.orchestration.execution.messages import Task
from retentia.orchestration.redaction import StageView, occurrences

# Weights hold no text, and a vocabulary holds every word.
_NO_DATA = re.compile(r"\.(safetensors|bin|npy|model)$|^(tokenizer|vocab|merges)[\w.]*$")
_ZIPPED = (".docx", ".xlsx", ".epub", ".odt", ".zip")


def view_of(task: Task, snapshot: Path, inputs: Iterable[Path]) -> StageView:
    """Its data is its inputs, its plain options and its own code. None is read until needed."""
    is_users = any(not f"{module}.".startswith("retentia.") for module in task.code)
    code, words = _users_code(snapshot) if is_users else (b"", frozenset[str]())
    options, places = json.dumps(task.keyed, ensure_ascii=False), list(inputs)

    @cache
    def holds(text: str) -> bool:
        # As it stands, and as JSON, CSV or XML have it.
        forms = {text, json.dumps(text)[1:-1], text.replace('"', '""'), text.replace("&", "&amp;")}
        patterns = [re.compile(occurrences(form).encode(errors="replace")) for form in forms]
        contents = chain([options.encode(errors="replace"), code], *map(_contents, places))
        return any(pattern.search(content) for content in contents for pattern in patterns)

    return StageView(holds, words | set(re.findall(r"\w+", options)), is_users)


@lru_cache(maxsize=1)
def _users_code(snapshot: Path) -> tuple[bytes, frozenset[str]]:
    """Its text, and the words in it."""
    own = [x for x in snapshot.iterdir() if x.name != "retentia"]
    files = [file for x in own for file in (x.rglob("*.py") if x.is_dir() else [x])]
    code = b"\n".join(file.read_bytes() for file in files)
    return code, frozenset(re.findall(r"\w+", code.decode(errors="replace")))


def _contents(place: Path) -> Iterator[bytes | mmap.mmap]:
    for file in content_files(place, is_private) if place.is_dir() else [place]:
        if _NO_DATA.search(file.name) or holds_credentials(file.name):
            continue
        with contextlib.suppress(OSError, ValueError, zipfile.BadZipFile):  # such as an empty one
            if file.suffix.lower() in _ZIPPED:
                with zipfile.ZipFile(file) as archive:
                    yield from map(archive.read, archive.namelist())
            else:
                with file.open("rb") as opened:
                    yield mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
