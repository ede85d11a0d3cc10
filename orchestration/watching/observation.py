"""What is seen of a running attempt, in Python and beyond its sight."""

import contextlib
import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from retentia.orchestration.digests import is_content
from retentia.orchestration.planning.surroundings import (
    Given,
    Surroundings,
    is_ambient,
)
from retentia.orchestration.planning.syntax import Module, read_module, without_other_stages
from retentia.orchestration.redaction import SECRETS
from retentia.orchestration.store.storage import cache_folder
from retentia.orchestration.watching import hooks
from retentia.orchestration.watching.hooks import USER, Note, Watch, kind_of
from retentia.orchestration.watching.mentions import Mentions, is_within
from retentia.orchestration.watching.opens import Opens

_SYSTEM: tuple[str, ...] = (
    "/usr/",
    "/etc/",
    "/lib/",
    "/lib64/",
    "/bin/",
    "/sbin/",
    "/run/",
    "/var/lib/",
)
_SYSTEM += ("/System/", "/nix/")
_CLOCK_LAG = 20_000_000  # nanoseconds, by which the time of a file may lag behind the clock


class Observation:
    def __init__(
        self,
        watch: Watch,
        surroundings: Surroundings,
        given: Given,
        target: str,
        code: Mapping[str, str],
        options: list[str],
    ) -> None:
        """`code` is what the key covers, and `options` are the texts among the options."""
        self.watch = watch
        self.surroundings = surroundings
        self.given = given
        self._target = target.partition(":")[::2]  # the module, and the function
        self.code = code
        self.options = options
        self.modules: dict[str, Module] = {}  # the user's, by name
        self.named: dict[str, list[str]] = {}  # for each input file, its options
        self.since = time.time_ns() - _CLOCK_LAG
        self.opens = Opens(self.since)
        self.is_beyond_sight = False  # whether a program or a compiled library may be at work
        self.import_path = [entry for entry in sys.path if os.path.isabs(entry)]
        self.before_beyond_sight: Callable[[], None] = lambda: None
        self.is_distributed = False
        watch.tell = self._notice
        watch.uses_variable = lambda name: SECRETS.use_variable(name, os.environ.get(name, ""))

    def notes(self) -> dict[Note, Any]:
        """Those of this process, and of those that it has started."""
        lines = []
        with contextlib.suppress(FileNotFoundError):
            lines = Path(self.watch.settings.journal).read_bytes().split(b"\n")[:-1]
        theirs = {(x, name, who): found for x, name, who, found in map(json.loads, lines)}
        return dict(self.watch.notes) | theirs

    def is_libraries(self, path: str) -> bool:
        """Whether a path is the system's, or lies in the caches or settings of libraries."""
        if hooks.is_installed(f"{path}/") or any(is_within(path, each) for each in self._caches):
            return True
        root = self.surroundings.root
        if is_within(path, root):
            return not is_content(os.path.relpath(path, root))
        shared = os.path.commonpath([root, path])
        is_systems = f"{path}/".startswith((*_SYSTEM, f"{tempfile.gettempdir()}/retentia-"))
        is_hidden = "/." in path.removeprefix(shared.rstrip("/"))
        return (is_systems or is_hidden) and not self._is_named_data(path)

    def _is_named_data(self, path: str) -> bool:
        """Whether the code or an option spells out this very file, and it is no program."""
        texts = [*self.options, *(module.texts for module in self.modules.values())]
        if not any(os.path.basename(path) in text for text in texts):
            return False
        is_data = kind_of(path) == "file" and not os.access(path, os.X_OK)
        return is_data and path in Mentions(self.surroundings.root, texts).paths

    @cached_property
    def _caches(self) -> list[str]:
        variables = self.surroundings.environment.items()
        folders = [
            x for name, x in variables if re.search("_HOME$|CACHE", name) and is_ambient(name)
        ]
        folders += [str(cache_folder()), f"{tempfile.gettempdir()}/ray", self.watch.settings.store]
        places = map(self.surroundings.place, filter(None, folders))
        return [place for place in places if not is_within(self.surroundings.root, place)]

    def _notice(self, note: Note) -> None:
        """Places must be watched before something out of sight reads in them."""
        what, name, who = note
        if what not in ("module", "library", "program", "variable", "spelled"):
            return
        with hooks.paused():
            texts = [name] if what == "spelled" and name.startswith(("/", "~", ".")) else []
            if what == "module":
                module, path = json.loads(name)
                with contextlib.suppress(Exception):  # importing it will say what is wrong
                    found = read_module(Path(path).read_bytes(), path, module)
                    if module == self._target[0]:
                        found = without_other_stages(found, self._target[1])
                    self.modules[module], texts = found, [found.texts]
            elif what == "variable" and who == USER and not is_ambient(name):
                texts = [self.surroundings.environment.get(name, "")]
            elif what == "program":
                texts = json.loads(name)
            if what in ("library", "program") and self.modules and not self.is_beyond_sight:
                self.is_beyond_sight = True
                self.before_beyond_sight()
                self.opens.watch(self.surroundings.root)
                texts += [*self.options, *(module.texts for module in self.modules.values())]
                texts += [x for kind, x, _ in list(self.watch.notes) if kind == "spelled"]
            if self.is_beyond_sight and texts:
                self._watch_elsewhere(Mentions(self.surroundings.root, texts))

    def _watch_elsewhere(self, mentions: Mentions) -> None:
        for path in mentions.elsewhere():
            if not self.is_libraries(path):
                is_folder = kind_of(path) == "folder"
                folder = path if is_folder else os.path.dirname(re.split(r"[*{$]", path)[0])
                self.opens.watch(folder, deep=is_folder or folder != os.path.dirname(path))
