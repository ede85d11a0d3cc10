"""How the things that a stage read are now. A manifest holds how they were.

A read is named `kind:name`, and its state is a digest, or empty for what is not there.
"""

import glob
import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from importlib import metadata
from pathlib import Path

from retentia.orchestration.digests import digest_bytes, digest_value, is_content
from retentia.orchestration.errors import UsageError
from retentia.orchestration.planning.code import CodeIndex
from retentia.orchestration.planning.files import FileIndex, InputFile
from retentia.orchestration.planning.syntax import read_module
from retentia.orchestration.redaction import Secrets, is_credential
from retentia.orchestration.store.manifest import UNSTEADY
from retentia.orchestration.store.storage import Storage

Reads = Mapping[str, str]

FORMAT = "format:auto"
# Set for each attempt, by Retentia or by Ray.
_GRANTED = re.compile(
    r"(RETENTIA|RAY|GLOO)_\w+|(OMP|MKL|OPENBLAS)_NUM_THREADS|\w+_VISIBLE_DEVICES"
    r"|PYTHON(PATH|UNBUFFERED|BREAKPOINT)|LD_PRELOAD|SPT_NOENV|_"
)
# These say where and how a machine works. They count only where the user's code asks for one.
_OF_THE_MACHINE = re.compile(
    r"(\w+_)?(HOME|CACHE|CACHE_DIR|PROXY|PID)|(XDG|SSH|LC|TERM|TMUX|SLURM|CONDA|PYTEST|VSCODE|DBUS"
    r"|BASH|HF_HUB|NCCL|MLFLOW)(_\w+)?|(LD_LIBRARY_|MAN)?PATH|TMPDIR|TE?MP|(OLD)?PWD|USER|LOGNAME"
    r"|HOSTNAME|SHELL|SHLVL|LANG|COLUMNS|LINES|DISPLAY|COLORTERM|VIRTUAL_ENV|WINDOWID|STY|PYTHON\w+"
    r"|MASTER_(ADDR|PORT)|(LOCAL_|NODE_)?RANK|(LOCAL_)?WORLD_SIZE|\w+_(NUM_THREADS|TTY)|WINDOW"
    r"|(GNOME|ITERM|KITTY|KONSOLE|WEZTERM|ALACRITTY|WT|WSL|ZELLIJ|STARSHIP|JPY)_\w+"
    r"|INVOCATION_ID|JOURNAL_STREAM",
    re.IGNORECASE,
)
_RANDOM = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z\d]{12,}|[A-Za-z]{20,}")
_WORDS = {
    "file": "{} changed",
    "code": "code changed in {}",
    "path": "{} has come or gone",
    "listing": "the files in {} changed",
    "glob": "the files that match {} changed",
    "matches": "the files that match {} changed",
    "variable": "the variable {} changed",
    "variables": "one of the variables {}* changed",
    "module": "code changed in {}",
    "built-in": "code changed in {}",
    "source": "the text of {} changed",
    "docstrings": "a docstring changed in {}",
    "packaged": "{} changed",
    "packaged-path": "{} has come or gone",
    "packaged-listing": "the files in {} changed",
    "version": "{} has another version",
    "dataset": "the dataset {} has another commit",
    "name": "the file of the option {} has another name",
    "producer": "it reads the metrics of an input that was computed again",
    "format": "dtype: auto was {was}, and is another format here",
}


@dataclass(frozen=True)
class Given:
    """What a step is handed, as far as its key leaves that out."""

    names: Mapping[str, list[str]]  # of the files in each option
    attempts: Sequence[str]  # that made its inputs
    number_format: Callable[[], str]  # what `dtype: auto` means on its device


class Surroundings:
    def __init__(
        self,
        storage: Storage,
        packaged: Callable[[], Mapping[str, str]],
        dataset: Callable[[str], str],
        environment: Mapping[str, str] = os.environ,
    ) -> None:
        """`packaged` gives the digests of the files in a run's copy of the code."""
        self.root = os.getcwd()
        self.environment = environment
        self._storage = storage
        self.packaged = cache(packaged)
        self._dataset = dataset
        self._code = CodeIndex()
        self._files: dict[str, InputFile] = {}

    def changed(self, reads: Reads, given: Given) -> Iterator[str]:
        return (read for read, was in reads.items() if self.state(read, given) != was)

    def state(self, read: str, given: Given) -> str:
        try:
            return self._state(*read.partition(":")[::2], given)
        except (OSError, ValueError, UsageError, metadata.PackageNotFoundError):
            return ""

    def place(self, name: str) -> str:
        """A path may start from the working folder, from `~`, or from a `$VARIABLE`."""
        first, slash, rest = name.partition("/")
        start = self.environment.get(first[1:], first) if first.startswith("$") else first
        return os.path.normpath(os.path.join(self.root, os.path.expanduser(start + slash + rest)))

    def _state(self, kind: str, name: str, given: Given) -> str:
        match kind:
            case "file":
                return self._content(self.place(name))
            case "code":
                return read_module(Path(self.place(name)).read_bytes(), name).digest
            case "path":
                return "folder" if stat.S_ISDIR(os.stat(self.place(name)).st_mode) else "file"
            case "listing":
                return digest_entries(os.listdir(self.place(name)))
            case "glob":
                found = glob.glob(os.path.expanduser(name), root_dir=self.root, recursive=True)
                return digest_entries([each.lstrip("./") for each in found])
            case "matches":
                return digest_matches(self.root, os.listdir(self.root), name)
            case "variable":
                return _digest_variable(name, self.environment.get(name))
            case "variables":
                found = [x for x in self.environment if x.startswith(name) and not is_ambient(x)]
                states = {x: _digest_variable(x, self.environment[x]) for x in found}
                return digest_value({x: state for x, state in states.items() if state})
            case "module":
                return self._code.digest(name)
            case "built-in":
                return digest_value(self._code.closure(name))
            case "source":
                return digest_bytes(self._code.source(name))
            case "docstrings":
                return digest_value(read_module(self._code.source(name), name).docstrings)
            case "packaged":
                return self.packaged().get(name, "")
            case "packaged-path":
                return "there" if name in self.packaged() or self._entries(name) else ""
            case "packaged-listing":
                return digest_entries(self._entries(name))
            case "version":
                return metadata.version(name)
            case "dataset":
                return self._dataset(name)
            case "name":
                return digest_value(given.names.get(name))
            case "producer":
                return "".join(given.attempts[int(name) : int(name) + 1])
            case "format":
                return given.number_format()
        return ""  # a kind that a later release records

    def _content(self, path: str) -> str:
        if os.path.basename(path).startswith(".env"):  # a new credential in it reruns nothing
            lines = map(str.strip, Path(path).read_text(errors="replace").splitlines())
            pairs = (line.partition("=") for line in lines if line and not line.startswith("#"))
            states = (_digest_variable(name, value.strip("'\" ")) for name, _, value in pairs)
            return digest_value(list(filter(None, states)))
        known = self._files.get(path)
        if known is None or not known.is_unchanged():
            known = self._files[path] = FileIndex(self._storage, {}).find(path, Path("/"), path)
        return known.digest

    def _entries(self, folder: str) -> list[str]:
        start = "" if folder == "." else f"{folder}/"
        inside = (name.removeprefix(start) for name in self.packaged() if name.startswith(start))
        return list({name.partition("/")[0] for name in inside})


def describe(read: str, was: str) -> str:
    """Why a stage runs again."""
    kind, _, name = read.partition(":")
    if was == UNSTEADY:
        return f"{name} changed while it ran"
    return _WORDS.get(kind, "{} changed").format(name, was=was)


def is_of_one_machine(read: str) -> bool:
    """Whether only the machine that would run the stage can tell its state."""
    return not read.startswith(("built-in", "packaged", "dataset", "name", "producer", "format"))


def is_granted(variable: str) -> bool:
    return _GRANTED.fullmatch(variable) is not None


def is_ambient(variable: str) -> bool:
    return is_granted(variable) or _OF_THE_MACHINE.fullmatch(variable) is not None


def digest_entries(names: list[str] | None) -> str:
    return "" if names is None else digest_value(sorted(filter(is_content, names)))


def digest_matches(folder: str, names: list[str], part: str) -> str:
    """Of the entries that one part of a glob pattern takes. `**` takes the subfolders."""
    if part == "**":
        return digest_entries([name for name in names if Path(folder, name).is_dir()])
    return digest_entries([name for name in names if fnmatchcase(name, part)])


def merge(reads: dict[str, str], more: Reads) -> None:
    for read, state in more.items():
        reads[read] = state if reads.get(read, state) == state else UNSTEADY


def _is_surely_a_credential(name: str, value: str) -> bool:
    """`MODEL_KEY=gpt-4o` is hidden in case it is one, and reruns its stage in case it is not."""
    is_in_doubt = name.upper().endswith("KEY") and not is_credential(name, "word")
    return is_credential(name, value) and (not is_in_doubt or bool(_RANDOM.search(value)))


def _digest_variable(name: str, value: str | None) -> str:
    """A credential counts as not set, and a URL counts without its password."""
    if value is None or _is_surely_a_credential(name, value):
        return ""
    return digest_value([name, Secrets().hide(value)])
