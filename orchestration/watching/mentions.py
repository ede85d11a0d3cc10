"""What a stage's texts name: its code, options, commands, and the small files that it read.

Nothing tells who opened a file out of Python's sight, nor whether a library reads for the stage or
for itself. But a stage can reach only what it can spell, so such a read counts if it is named.
"""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

_MOST_BYTES, _MOST_FILES = 2**16, 200  # of each file, and in all
_EVERYONES = {"/", "/tmp", "/var", "/var/tmp", "/opt", "/home", "/mnt", "/private"}
_TOKEN = re.compile(r"""[^\s\0'"`,;:=()<>|&\[\]]+""")
_PATTERN = re.compile(r"[\w~./-]*(/[\w.-]*\*|\*[\w-]*\.\w)[\w*?./-]*")
_IN_HIDDEN = re.compile(r"([\w.-]+/)*\.\w[\w.-]*/")
_VARIABLE = re.compile(
    r"\$[{(]?([A-Za-z_]\w*)|(?i:env|environ|getenv|printenv|environ\.get)\W{1,6}([A-Z]\w*)"
    r"|(?<=\0)([A-Z][A-Z0-9]*_\w+)(?=\0)"  # the last is a constant in a compiled program
)


class Mentions:
    def __init__(self, root: str, texts: Iterable[str] = ()) -> None:
        self.text = ""
        self.tokens: set[str] = set()
        self.paths: set[str] = set()  # what the tokens would mean as paths
        self.patterns: list[str] = []
        self._root = root
        self._words: set[str] = set()  # those that were looked for and found
        self._lower = ""
        self._files: set[str] = set()
        self.add("\n".join(texts))

    def add(self, text: str) -> None:
        self.text += f"\n{text}"
        self._lower += f"\n{text.lower()}"
        lines = (line for line in text.splitlines() if " " in line and len(line) < 1024)
        tokens = {*_TOKEN.findall(text), *lines} - self.tokens  # a whole line may be one path
        self.tokens |= tokens
        self.paths |= set(map(self.path_of, tokens)) - _EVERYONES
        self.patterns += [token for token in tokens if "*" in token and _PATTERN.fullmatch(token)]

    def add_file(self, path: str) -> None:
        if path not in self._files and len(self._files) < _MOST_FILES and os.path.isfile(path):
            self._files.add(path)
            with contextlib.suppress(OSError), open(path, "rb") as file:
                is_program = os.access(path, os.X_OK)
                data = file.read(_MOST_BYTES * (16 if is_program else 1))
                if is_program or b"\0" not in data:
                    self.add(data.decode(errors="replace"))

    def has_word(self, word: str) -> bool:
        return word in self.text and bool(re.search(rf"\b{re.escape(word)}\b", self.text))

    def path_of(self, token: str) -> str:
        home = re.sub(r"^\$\{?HOME\}?(?=/)", "~", token)
        whole = os.path.expanduser(home) if home.startswith("~/") else home
        return os.path.normpath(os.path.join(self._root, whole))

    def names(self, path: str) -> bool:
        """Whether the words of a file's path are here, or a folder or a pattern that holds it."""
        start = folder = os.path.dirname(path)
        if is_within(path, self._root):
            start = self._root
        elif folder != os.path.expanduser("~") and not is_within(self._root, folder):
            start = os.path.dirname(folder)  # elsewhere, its own name and its folder's
        name = path.removeprefix(start)
        words = set(re.findall(r"[^\W\d_]+", name.lower()))
        self._words.update(word for word in words - self._words if word in self._lower)
        return words <= self._words or self.holds(path)

    def holds(self, path: str) -> bool:
        """Whether the path is spelled out, or a folder above it that does not hold the project."""
        folder = path
        while not is_within(self._root, folder):
            if folder in self.paths:
                return True
            folder = os.path.dirname(folder)
        return any(fnmatchcase(path, self.path_of(pattern)) for pattern in self.patterns)

    def elsewhere(self) -> Iterator[str]:
        """The paths that lead out of the working folder, or into a hidden folder in it."""
        for token in self.tokens:
            if _IN_HIDDEN.match(token) and is_within(path := self.path_of(token), self._root):
                yield path
            if token.startswith(("/", "~/", "../", "$HOME/", "${HOME}/")) and "\0" not in token:
                path = self.path_of(token)
                is_apart = not is_within(path, self._root) and not is_within(self._root, path)
                if is_apart and path not in _EVERYONES:
                    yield path

    def variables(self, present: Iterable[str]) -> set[str]:
        """Those that scripts and programs with these texts may read."""
        spelled = {name for found in _VARIABLE.findall(self.text) for name in found if name}
        return spelled | set(re.findall(r"\w+", self.text)).intersection(present)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
