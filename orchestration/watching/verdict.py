"""Decides which of an attempt's notes are reads that its result depends on.

What libraries read for themselves does not count: their installation, caches, hidden folders, and
variables such as HOME. A file that a library opens counts if it lies in the working folder, or if
the stage's texts name it. One in a hidden or system folder counts only if its whole path is named.
"""

import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from retentia.orchestration.digests import is_content
from retentia.orchestration.planning.surroundings import (
    digest_entries,
    digest_matches,
    is_ambient,
    is_granted,
    merge,
)
from retentia.orchestration.redaction import SECRETS
from retentia.orchestration.store.manifest import UNSTEADY
from retentia.orchestration.watching import hooks
from retentia.orchestration.watching.hooks import BUILT_IN, LIBRARY, USER, Note, kind_of, stamp_of
from retentia.orchestration.watching.mentions import Mentions, is_within
from retentia.orchestration.watching.observation import Observation
from retentia.orchestration.watching.opens import walk

_MOST_IN_A_FOLDER = 1000  # of files that were read; beyond that the folder counts as a whole
_RETENTIA = str(Path(hooks.__file__).parents[3])  # where Ray has put it, on a cluster
_TESTED = re.compile(r"(?:\[|\btest|!) +-[defrsx] +[\"']?([\w./~-]+)")
_IMPORTED = re.compile(r"(?:\bimport|\bfrom|-m) +([\w.]+)")
_LISTS_ALL = re.compile(  # but for the star of a product, or of SQL
    r"(?m)(?<!\S)(\*(?! +([\d.]+[ )}]|(?i:from) ))|\./?)(?!\S)|\b(ls|find)( -\w+)* *($|[|>)`;])"
)
_OF_RANKS = re.compile(r"MASTER_(ADDR|PORT)|(LOCAL_|NODE_)?RANK|(LOCAL_)?WORLD_SIZE")
# A script needs these to find its way. They differ between terminals, and when a project moves.
_OF_THE_SHELL = re.compile(
    r"HOME|(LD_LIBRARY_)?PATH|TMPDIR|(OLD)?PWD|PPID|SHELL|SHLVL|TERM|(BASH|LC|SSH|XDG)(_\w+)?"
    r"|VIRTUAL_ENV|CONDA_\w+|SLURM_JOB_?ID"
)
_PRINTS_ALL = re.compile(r"(?m)(?<![\w./-])(env|printenv) *($|[|>)`;])")


class Verdict:
    def __init__(self, seen: Observation, notes: Mapping[Note, Any]) -> None:
        self._seen = seen
        self._settings = seen.watch.settings
        self._now = seen.surroundings
        self._root = seen.surroundings.root
        self._reads: dict[str, str] = {}
        self._notes: dict[str, list[tuple[str, str, Any]]] = defaultdict(list)
        for (what, name, who), found in notes.items():
            self._notes[what].append((name, who, found))
        self._wrote, self._made = self._names("wrote"), self._names("made")
        self._relative = self._names("relative")
        self._variables: set[str] = set()
        self._whole: set[str] = set()  # the folders that count as one

    def reach(self) -> dict[str, str]:
        if self._notes["variable"] or self._notes["environment"]:
            self._direct_variables()
        self._code()
        self._files()
        if self._seen.is_beyond_sight:
            self._beyond_sight()
        for name in self._names("version"):
            self._add(f"version:{name}")
        for name in self._names("name") & self._seen.named.keys():
            for option in self._seen.named[name]:
                self._add(f"name:{option}")
        return self._reads

    def _names(self, what: str) -> set[str]:
        return {name for name, _, _ in self._notes[what]}

    def _add(self, read: str, state: str | None = None) -> None:
        """With its present state, unless another is given."""
        state = self._now.state(read, self._seen.given) if state is None else state
        shown = SECRETS.hide(read).encode(errors="backslashreplace").decode()
        merge(self._reads, {shown: state if shown == read else UNSTEADY})

    @cached_property
    def _written_out(self) -> Mentions:
        """The texts that stay as they are when the project moves."""
        seen = self._seen
        texts = [*seen.options, *(module.texts for module in seen.modules.values())]
        mentions = Mentions(self._root, texts)
        for path in sorted(self._names("file") | self._names("script") | self._names("input")):
            if not seen.is_libraries(path) or is_within(path, self._settings.store[:-1]):
                mentions.add_file(path)
        return mentions

    @cached_property
    def _absolute(self) -> set[str]:
        tokens = self._written_out.tokens
        return {x.split("{")[0].rstrip("/") for x in tokens if x.startswith("/")} - {""}

    @cached_property
    def _mentions(self) -> Mentions:
        values = [self._now.environment.get(x, "") for x in self._variables if not is_ambient(x)]
        commands = [word for each in self._names("program") for word in json.loads(each)]
        listed = [path for path, who, _ in self._notes["listing"] if who == USER]
        listed += self._names("globbed")
        texts = [self._written_out.text, *values, *commands, *listed, *self._names("spelled")]
        mentions = Mentions(self._root, texts)
        for _, path in map(json.loads, self._names("module")):
            if not is_within(path, self._settings.snapshot):
                mentions.add_file(path)
        return mentions

    def _variable(self, name: str) -> None:
        if self._seen.is_distributed and _OF_RANKS.fullmatch(name):
            return
        if not is_granted(name) and SECRETS.hide(name) == name:
            self._variables.add(name)
            self._add(f"variable:{name}")

    def _direct_variables(self) -> None:
        seen = self._seen
        source = b"\n".join(x.source for x in seen.modules.values()).decode(errors="replace")
        words = set(re.findall(r"\w+", "\n".join([source, *seen.options])))
        for name, who, _ in self._notes["variable"]:
            if who == LIBRARY and seen.modules and self._written_out.has_word(name):
                words.add(name)  # as a file of settings names one
            # The variable that an option of a built-in stage names holds a key, whatever its name.
            is_named = name in words
            if who == USER or (not is_ambient(name) and is_named != (who == BUILT_IN)):
                self._variable(name)
        listers = {who for _, who, _ in self._notes["environment"]}
        if USER in listers and not self._notes["program"]:
            self._add("variables:")
        elif listers and seen.modules:  # a copy for a program, or a class of settings
            for word in words:
                if re.fullmatch(r"[A-Z][A-Z0-9_]*_", word):
                    self._add(f"variables:{word}")
            fields = re.findall(r"(?m)^ +(\w+) *:", source) if USER not in listers else []
            texts = "\n".join(module.texts for module in seen.modules.values())
            fields += re.findall(r"(?m)^[A-Z][A-Z0-9_]+$", texts)
            for name in {*map(str.upper, fields), *words.intersection(self._now.environment)}:
                if not is_ambient(name):
                    self._variable(name)

    def _code(self) -> None:
        seen, snapshot = self._seen, self._settings.snapshot
        loaded = [(*json.loads(name), stamp) for name, _, stamp in self._notes["module"]]
        loaded += [("__main__", path, stamp) for path, _, stamp in self._notes["script"]]
        unkeyed = [
            (name, path, stamp)
            for name, path, stamp in loaded
            if not (name in seen.code and is_within(path, snapshot))
            and not self._is_own(path, stamp)
        ]
        sources = [module.source for module in seen.modules.values()]
        theirs = [Path(path).read_bytes() for _, path, _ in unkeyed if kind_of(path) == "file"]
        cleaned = self._names("docstring")
        has_reader = any(b"__doc__" in source for source in theirs + (sources if unkeyed else []))
        for name, module in seen.modules.items() if has_reader or cleaned else ():
            is_cleaned = any(x and x in cleaned for y in module.docstrings.values() for x in y)
            if name in seen.code and (has_reader or is_cleaned):
                self._add(f"docstrings:{name}")
        for name, path, stamp in unkeyed:
            is_text = has_reader or bool(cleaned) or not path.endswith(".py")
            state = None if stamp == stamp_of(path) else UNSTEADY
            stem = path.removesuffix(".py").removesuffix("/__init__")
            start = stem.removesuffix("/" + name.replace(".", "/"))
            if start != stem and start in (snapshot, *seen.import_path):
                self._add(f"{'source' if is_text else 'module'}:{name}", state)
            else:
                self._path("file" if is_text else "code", path, state)
        for name in self._names("absent"):
            self._add(f"module:{name}", "")
        for name in self._names("built-in") - seen.code.keys():
            if not name.startswith("retentia.orchestration"):
                self._add(f"built-in:{name}")

    def _files(self) -> None:
        scripts = self._names("script")
        crowds = Counter(map(os.path.dirname, self._names("file")))
        for path, who, stamp in self._notes["file"]:
            if path in scripts and who != USER:
                continue  # Python opened it to run it
            if self._counts(path, who, opened=True) and not self._is_own(path, stamp):
                if stamp is None:
                    self._path("path", path, "")
                elif crowds[folder := os.path.dirname(path)] > _MOST_IN_A_FOLDER and (
                    stamp == stamp_of(path)
                    and not is_within(self._root, folder)
                    and not self._packaged(path)
                ):
                    self._whole.add(folder)
                elif os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path):
                    self._path("file", path, None if stamp == stamp_of(path) else UNSTEADY)
        for folder in self._whole:
            self._path("file", folder)
        self._folders()
        for path, who, kind in self._notes["path"]:
            is_gone = kind and not kind_of(path) and path not in self._wrote
            is_telling = not is_within(self._root, path) and not is_gone
            if is_telling and self._counts(path, who) and not self._is_own(path):
                self._path("path", path, kind)

    def _folders(self) -> None:
        """In the working folder, where reports and logs land, only what a pattern takes counts."""
        parts = {part for pattern in self._names("pattern") for part in pattern.split("/")}
        parts |= {"*"} if any(x.endswith("**") for x in self._names("pattern")) else set()
        listed = list(self._notes["listing"])
        for path, who, entries in self._notes["globbed"]:
            if path == self._root and parts and entries is not None:
                for part in parts:
                    self._add(f"matches:{part}", digest_matches(path, entries, part))
            elif not is_within(path, self._root) or is_content(os.path.relpath(path, self._root)):
                listed.append((path, who, entries))
        for path, who, entries in listed:
            if self._counts(path, who) and not self._is_own(path):
                self._path("listing", path, digest_entries(entries))

    def _is_own(self, path: str, stamp: list[int] | None = None) -> bool:
        """Whether the attempt made it before it was read."""
        folder = path
        while self._made and folder not in self._made and folder != "/":
            folder = os.path.dirname(folder)
        if folder in self._made:
            return True
        if is_within(path, self._settings.store[:-1]):
            return not is_within(path, self._settings.snapshot)
        is_new = stamp is not None and stamp[1] >= self._seen.since
        return is_new and (path in self._wrote or not kind_of(path))

    def _counts(self, path: str, who: str, *, opened: bool = False) -> bool:
        if any(is_within(path, each) for each in self._settings.inputs):
            return False  # the key covers it
        if who == USER:
            return True
        if self._packaged(path):
            return not path.endswith((".py", ".pyc")) and (opened or who == BUILT_IN)
        if self._seen.is_libraries(path):
            return False
        if opened and is_within(path, self._root):
            return True
        mentions = self._mentions
        return mentions.names(path) if self._seen.modules else mentions.holds(path)

    def _packaged(self, path: str) -> str | None:
        """Its name in the run's copy of the code."""
        if is_within(path, self._settings.snapshot):
            return os.path.relpath(path, self._settings.snapshot)
        is_ours = is_within(path, f"{_RETENTIA}/retentia") and "/runtime_resources/" in path
        return os.path.relpath(path, _RETENTIA) if is_ours else None

    def _path(self, kind: str, path: str, state: str | None = None) -> None:
        if name := self._packaged(path):
            self._add(f"packaged:{name}" if kind in ("file", "code") else f"packaged-{kind}:{name}")
        elif not any(is_within(path, each) for each in self._settings.inputs):
            self._add(f"{kind}:{self._portable(path)}", state)

    def _portable(self, path: str) -> str:
        """A name that leads to what the stage would read after the project has moved."""
        for name in sorted(self._variables):
            value = self._now.environment.get(name)
            if value and is_within(path, start := self._now.place(f"${name}")):
                return f"${name}{path.removeprefix(start.rstrip('/'))}"
        if path not in self._relative:
            is_inside = is_within(path, self._root)
            spelled = [x for x in self._absolute if is_within(path, x)]
            if any(is_within(x, self._root) or not is_inside for x in spelled):
                return path
            if not is_inside and not self._written_out.holds(path):
                home = os.path.expanduser("~")
                return f"~{path.removeprefix(home)}" if is_within(path, home) else path
            if not is_inside and "~/" in self._written_out.text:
                return path
        name = os.path.relpath(path, self._root)
        return f"./{name}" if name[0] in "~$" else name

    def _beyond_sight(self) -> None:
        """What compiled libraries and other programs than a watched Python may have read."""
        seen, mentions = self._seen, self._mentions
        commands = self._unwatched_commands()
        scripts = Mentions(self._root, (" ".join(command[1:]) for command in commands))
        noted = self._names("file") | self._names("script") | self._wrote
        noted |= {json.loads(name)[1] for name in self._names("module")}
        pending = seen.opens.read() - noted
        programs = [os.path.basename(command[1]).lower() for command in commands]
        found: set[str] = set()
        while True:
            pending |= self._unobserved(scripts) - noted - found
            takes_all = _LISTS_ALL.search(scripts.text)
            named = {
                path
                for path in pending
                if takes_all
                or mentions.names(path)
                or os.path.basename(path).lower().startswith(tuple(programs))  # as a Makefile is
            }
            if not named:
                break
            pending -= named
            found |= named
            for path in sorted(named):
                mentions.add_file(path)
                if commands:
                    scripts.add_file(path)
        found = {x for x in found if os.path.isfile(x) and not self._is_own(x)}
        for path in found:
            if self._packaged(path) or not seen.is_libraries(path):
                self._path("file", path, UNSTEADY if path in seen.opens.overwritten else None)
        self._listings(found, scripts)
        for name in scripts.variables(self._now.environment) if commands else ():
            is_asked = re.search(rf"\$\{{?{name}\b", scripts.text) is not None
            if not is_ambient(name) or (is_asked and not _OF_THE_SHELL.fullmatch(name)):
                self._variable(name)
        if _PRINTS_ALL.search(scripts.text):
            self._add("variables:")

    def _unwatched_commands(self) -> list[list[str]]:
        """Each with its working folder first."""
        pythons = [json.loads(name) for name in self._names("python")]
        commands = []
        for name, who, _ in self._notes["program"]:
            _, program, *rest = command = json.loads(name)
            program = os.path.basename(program)
            is_watched = any(
                argv[len(argv) - len(rest) :] == rest and program in map(os.path.basename, argv[:2])
                for argv in pythons
            )
            if not is_watched and (who == USER or program in self._written_out.tokens):
                commands.append(command)
        return commands

    def _unobserved(self, scripts: Mentions) -> set[str]:
        """Files that may have been read, although no open of them could be seen."""
        seen, found = self._seen, set()
        for path in self._mentions.elsewhere():
            if seen.is_libraries(path) or seen.opens.covers(path):
                continue
            if kind_of(path) == "folder" and path in scripts.paths:
                found |= {file.path for _, files in walk(path) for file in files}
            elif kind_of(path) == "file" and not seen.opens.covers(os.path.dirname(path)):
                found.add(path)
        for name in self._now.packaged():
            if not name.endswith(".py") and not name.startswith("retentia/"):
                found.add(f"{self._settings.snapshot}/{name}")
        # Programs on the PATH, and modules that a Python loaded from their bytecode.
        names = {f"{x.replace('.', '/')}.py" for x in _IMPORTED.findall(scripts.text)}
        folders = [self._root, *seen.import_path] if names else []
        places = [f"{folder}/{name}" for folder in folders for name in names]
        for folder in self._now.environment.get("PATH", "").split(os.pathsep):
            if scripts.tokens and not seen.is_libraries(f"{self._now.place(folder)}/x"):
                entries = scripts.tokens.intersection(hooks.entries_of(folder) or ())
                places += [f"{self._now.place(folder)}/{name}" for name in entries]
        return found | {x for x in places if not seen.is_libraries(x) and kind_of(x)}

    def _listings(self, found: set[str], scripts: Mentions) -> None:
        """A new file matters where a pattern or a folder stood for several."""
        mentions, patterns = self._mentions, set(scripts.patterns)
        for pattern in mentions.patterns:
            if any(map(Mentions(self._root, [pattern]).holds, found)):
                patterns.add(pattern)
        patterns |= {"*"} if _LISTS_ALL.search(scripts.text) else set()
        for pattern in patterns:
            if not self._seen.is_libraries(mentions.path_of(pattern).replace("*", "x")):
                self._add(f"glob:{pattern}")
        above = {str(folder) for path in found for folder in Path(path).parents}
        for folder in (above & mentions.paths) | scripts.paths:
            is_users = not is_within(self._root, folder) and not self._is_own(folder)
            if is_users and kind_of(folder) == "folder" and not self._seen.is_libraries(folder):
                for inner, _ in walk(folder):
                    self._path("listing", inner)
        for token in _TESTED.findall(scripts.text):
            if not self._seen.is_libraries(path := scripts.path_of(token)):
                self._path("path", path)
