"""A spec as plain data, which knows where each of its values was written."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib import resources
from pathlib import Path
from typing import Any

from retentia.orchestration.errors import UsageError, suggest
from retentia.orchestration.spec import yaml_text
from retentia.orchestration.spec.yaml_text import KeyPath

_LEADING_REFERENCE = re.compile(r"\$\{\s*(\.*)([\w.\-\[\]]+)\s*\}")
_LONGEST_CHAIN = 32
_KEYED_BY_SPEC_KEYS = ("sweep.grid", "sweep.search.space", "sweep.test.with")


@dataclass(frozen=True)
class Origin:
    """Where a value was written."""

    label: str  # such as "spec.yaml:12"
    folder: Path  # what a relative path in it starts from


@dataclass(frozen=True)
class Override:
    """A value that replaces the spec's. Mappings are merged, as in OmegaConf."""

    key: str
    value: object
    origin: Origin

    @classmethod
    def parse(cls, text: str, folder: Path | None = None) -> "Override":
        """Read a command line's `key=value`, typed in `folder` or else here."""
        key, equals, written = text.partition("=")
        if not equals or not key.strip():
            raise UsageError(f"'{text}' is not an override. Write key=value, as in vars.lr=3e-3.")
        label = f"override {key}"
        if any("\ud800" <= character <= "\udfff" for character in text):
            raise UsageError(f"The override {text!a} is not UTF-8 text.")
        structured = written.startswith(("[", "{", '"', "'"))
        value = (
            yaml_text.parse(written, label)[0] if structured else yaml_text.plain_scalar(written)
        )
        return cls(key.strip(), value, Origin(label, folder or Path.cwd()))


def key_path(key: str) -> KeyPath:
    """`a.b[0]` as `("a", "b", "0")`."""
    for section in _KEYED_BY_SPEC_KEYS:
        if key.startswith(f"{section}."):
            return (*section.split("."), key.removeprefix(f"{section}."))
    return tuple(key.replace("[", ".").replace("]", "").split("."))


def texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)


def shipped_specs() -> dict[str, Path]:
    folder = Path(str(resources.files("retentia.specs")))
    files = sorted(folder.rglob("*.yaml"))
    return {file.relative_to(folder).with_suffix("").as_posix(): file for file in files}


def locate(spec: str) -> Path:
    """The file that `spec` names: a path, or the name of a shipped spec."""
    path = Path(spec).expanduser()
    if path.is_file():
        return path
    shipped = shipped_specs()
    if spec in shipped:
        return shipped[spec]
    beside = [str(file) for file in sorted(path.parent.glob("*.y*ml"))]
    hint = suggest(spec, [*beside, *shipped])
    raise UsageError(f"There is no spec file or shipped spec named '{spec}'. {hint}")


@dataclass(frozen=True)
class Document:
    """A spec before interpolation."""

    file: Path
    data: dict[str, Any]
    lines: Mapping[KeyPath, int]
    folder: Path  # what its relative paths start from
    modules: Path  # where its stages' modules lie
    overridden: Mapping[KeyPath, Origin] = field(default_factory=dict)

    @classmethod
    def read(cls, file: Path) -> "Document":
        return cls.parse(yaml_text.read_text(file), file, file.absolute().parent)

    @classmethod
    def parse(cls, text: str, file: Path, folder: Path) -> "Document":
        data, lines = yaml_text.parse(text, str(file))
        if not isinstance(data, dict):
            found = "is empty" if data is None else "is not a mapping"
            raise UsageError(
                f"{file}:1: the spec {found}. It needs a 'stages:' key; "
                "`retentia new teach-facts DIR` writes one to start from."
            )
        return cls(file, data, lines, folder, folder)

    def written_at(self, path: KeyPath) -> Origin:
        """Where the value at `path`, or failing that its nearest parent, stands."""
        parents = [path[:end] for end in range(len(path), -1, -1)]
        for parent in parents:
            if parent in self.overridden:
                return self.overridden[parent]
        line = next(self.lines[parent] for parent in parents if parent in self.lines)
        return Origin(f"{self.file}:{line}", self.folder)

    def origin(self, path: KeyPath) -> Origin:
        """Like `written_at`, but following `${...}` to where the value comes from."""
        for _ in range(_LONGEST_CHAIN):
            target = self._reference(path)
            if target is None:
                break
            path = target
        return self.written_at(path)

    def key_error(self, path: KeyPath, problem: str) -> UsageError:
        return UsageError(f"{self.written_at(path).label}: {problem}")

    def value_error(self, path: KeyPath, problem: str) -> UsageError:
        return UsageError(f"{self.origin(path).label}: {problem}")

    def with_overrides(self, overrides: Iterable[Override]) -> "Document":
        data, overridden = self.data, dict(self.overridden)
        for override in overrides:
            _check_variable(data, key_path(override.key), override)
            data = _assign(data, (), key_path(override.key), override, overridden)
        return replace(self, data=data, overridden=overridden)

    def _reference(self, path: KeyPath) -> KeyPath | None:
        value: Any = self.data
        depth = 0
        while depth < len(path) and (children := _children(value)) and path[depth] in children:
            value, depth = children[path[depth]], depth + 1
        match = _LEADING_REFERENCE.match(value) if isinstance(value, str) else None
        if match is None:
            return None
        dots, key = match.groups()
        start = path[: depth - len(dots)] if dots else ()
        return (*start, *key_path(key), *path[depth:])


def _children(value: object) -> dict[str, Any]:
    if isinstance(value, list):
        return {str(index): item for index, item in enumerate(value)}
    return value if isinstance(value, dict) else {}


def _assign(
    node: Any, here: KeyPath, rest: KeyPath, override: Override, overridden: dict[KeyPath, Origin]
) -> Any:
    """A copy of `node` with the override's value at `rest`. Untouched branches are shared."""
    if not rest:
        is_range = here[:-1] == ("sweep", "search", "space")  # of one kind, so never merged
        if isinstance(node, dict) and isinstance(override.value, dict) and not is_range:
            for key, value in override.value.items():
                node = _assign(node, here, (key,), replace(override, value=value), overridden)
            return node
        for stale in [path for path in overridden if path[: len(here)] == here]:
            del overridden[stale]
        overridden[here] = override.origin
        return override.value
    if not isinstance(node, dict | list | None):
        raise UsageError(
            f"{override.origin.label}: '{'.'.join(here)}' is {node!r}, so it has no key "
            f"'{rest[0]}'. Override it as a whole."
        )
    children = dict(_children(node))
    if rest[0] not in children:
        _check_new_key(node, here, rest, override)
        overridden.setdefault((*here, rest[0]), override.origin)
    children[rest[0]] = _assign(
        children.get(rest[0]), (*here, rest[0]), rest[1:], override, overridden
    )
    return list(children.values()) if isinstance(node, list) else children


def _check_variable(data: dict[str, Any], path: KeyPath, override: Override) -> None:
    """A new key deep in `vars` reaches a stage only if a mapping above it is used whole."""
    if path[0] != "vars" or len(path) < 3:
        return
    known, written = _children(data.get("vars")), str(data)
    for depth in range(1, len(path)):
        if f"${{{'.'.join(path[:depth])}}}" in written:
            return
        if path[depth] not in known:
            if depth > 1 and known and f"${{{'.'.join(path[: depth + 1])}" not in written:
                hint = suggest(path[depth], known)
                raise UsageError(f"{override.origin.label}: the spec has no such variable. {hint}")
            return
        known = _children(known[path[depth]])


def _check_new_key(node: Any, here: KeyPath, rest: KeyPath, override: Override) -> None:
    """Refuse a key that nothing would read. Within a stage, its signature does that later."""
    if here == () and rest[0] in ("name", "sweep"):
        return
    if here not in ((), ("vars",), ("stages",)) and not isinstance(node, list):
        return
    known = [".".join((*here, name)) for name in _children(node)]
    if here == ():
        known = [f"{top}.{name}" for top in ("vars", "stages") for name in _children(node.get(top))]
    unknown = ".".join((*here, *(rest if here == () else rest[:1])))
    meant = [key for key in known if key.endswith(f".{rest[0]}")]
    hint = f"Did you mean '{meant[0]}'?" if meant else suggest(unknown, known)
    raise UsageError(f"{override.origin.label}: the spec has no '{unknown}'. {hint}")
