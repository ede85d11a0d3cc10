"""Gathers the code, inputs and versions that a run's stages had, in a folder to hand on."""

import re
import shutil
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from retentia.orchestration.digests import digest_path, is_private
from retentia.orchestration.errors import UsageError
from retentia.orchestration.planning.earlier import OptionPath, option_leaves
from retentia.orchestration.planning.files import SMALL_BYTES, copy_input
from retentia.orchestration.planning.lock import CODE, LOCK, Lock
from retentia.orchestration.planning.surroundings import Given, Surroundings
from retentia.orchestration.records.labels import recorded_spec
from retentia.orchestration.redaction import is_credential, secrets_in_file
from retentia.orchestration.spec.document import located_texts
from retentia.orchestration.store.manifest import Manifest, Provenance
from retentia.orchestration.store.state import RunState, StageState, TrialState
from retentia.orchestration.workspace import Workspace

Data = dict[str, Any]

SPEC, _REQUIREMENTS, _INPUTS = "spec.yaml", "requirements.txt", "inputs"
_ORCHESTRATION = "retentia/orchestration/"  # is in no key, so the installed one serves
_PINNED = re.compile(r"[\w.\-/]+@[0-9a-f]{40}")
_SETTINGS_BYTES = 2**18  # a larger file is data
_LABEL = re.compile(r"<(\w+)( \d+)?>")


class Folder:
    """Gathers what stages were made from. A cached stage brings what its own run had kept."""

    def __init__(self, workspace: Workspace, root: Path) -> None:
        self.notes: dict[str, None] = {}
        self.renamed: dict[str, str] = {}  # a path or model as the spec had it -> as it is now
        self._workspace = workspace
        self._root = root
        self._used: dict[str, tuple[Manifest, Provenance, Manifest]] = {}  # with its code
        self._inputs: dict[str, dict[str, Path]] = {}  # by attempt: its copies, by digest
        self._places: dict[tuple[str, str], str] = {}  # by name and digest
        self._large: dict[tuple[str, str], None] = {}

    def stages(self, state: RunState, trial: TrialState) -> Data:
        found: Data = {}
        for name in trial.stages:
            self._add(found, state, trial, name, name)
        return found

    def _add(
        self, found: Data, state: RunState, trial: TrialState, name: str, to: str, prefix: str = ""
    ) -> None:
        """Put a stage under the name `to`.

        A stored output becomes the stages that made it, whose names then get a `prefix`.
        """
        if to in found:
            return
        stage, section = trial.stages[name], recorded_spec(trial.planned.spec)["stages"][name]
        manifest = self._workspace.outputs.manifest(stage.now.attempt or "")
        if manifest is None or manifest.provenance is None:
            raise UsageError(f"The store has lost stage '{name}' of run {state.info.run_id}.")
        if section.get("from"):
            self._add(found, *self._origin(name, manifest), to, f"{to}--")
            return
        needs: Data = {}
        for input_, sources in (section.get("needs") or {}).items():
            listed = sources if isinstance(sources, list) else [sources]
            if all(source in trial.stages for source in listed):  # or else it was declined
                for source in listed if prefix else ():
                    self._add(found, state, trial, source, prefix + source, prefix)
                names = [prefix + source for source in listed]
                needs[input_] = names if isinstance(sources, list) else names[0]
        made = manifest.provenance
        self._use(f"stage '{name}' of run {state.info.run_id}", manifest, made)
        options = self._options(stage, manifest, made, section.get("with") or {})
        uses = section["uses"] if made.target.startswith("retentia.") else made.target
        changed = section | {"uses": uses, "needs": needs, "with": options}
        found[to] = {key: value for key, value in changed.items() if value != {}}

    def _origin(self, name: str, manifest: Manifest) -> tuple[RunState, TrialState, str]:
        """A run that computed this output, or found it cached."""
        runs = self._workspace.runs
        for info in filter(None, chain([runs.info(manifest.run_id)], runs.newest_first())):
            state = runs.state(info)
            for stage in state.stages():
                trial = state.trials[stage.now.trial]
                if stage.succeeded and stage.now.attempt == manifest.attempt:
                    written = recorded_spec(trial.planned.spec)["stages"][stage.planned.name]
                    if not written.get("from"):
                        return state, trial, stage.planned.name
        raise UsageError(f"Stage '{name}' is an output of run {manifest.run_id}, which is gone.")

    def _use(self, stage: str, manifest: Manifest, made: Provenance) -> None:
        """An attempt's last parts are the copy of its code, and then those of its inputs."""
        outputs, copies = self._workspace.outputs, dict[str, Path]()
        for attempt in () if manifest.attempt in self._used else reversed(made.parts):
            part = outputs.manifest(attempt)
            if part is None or not outputs.is_whole(part):
                raise UsageError(
                    f"The code or data of {stage} is no longer in the store. "
                    "A tag keeps a run from `gc`."
                )
            if f"{_ORCHESTRATION}__init__.py" in part.files:
                self._used[manifest.attempt] = manifest, made, part
                self._inputs[manifest.attempt] = copies
                return
            (copy,) = outputs.fetch(part).iterdir()
            copies[digest_path(copy)] = copy

    def _options(self, stage: StageState, manifest: Manifest, made: Provenance, given: Data) -> Any:
        options, shown = given, stage.planned.params
        leaves = list(option_leaves(shown, made.options))
        names = {digest: Path(value).name for _, value, digest in leaves if digest}
        for path, value, digest in leaves:
            old = _at(given, path)
            if digest and old is None and made.target.startswith("retentia."):
                continue  # a default, which comes with the code
            if digest:
                new = self._input(value, digest, names, self._inputs[manifest.attempt])
            elif isinstance(value, str) and _PINNED.fullmatch(value):
                new = value
            else:
                continue
            options = _with(options, shown, path, new)
            self.renamed |= {old: new} if isinstance(old, str) else {}
        return options

    def _input(
        self, source: str, digest: str, names: Mapping[str, str], copies: Mapping[str, Path]
    ) -> str:
        """What the spec is to call an input. `names` are those of its stage's, by digest."""
        name, copy = Path(source).name, copies.get(digest)
        if is_private(name):
            self.note(f"{source} is hidden or holds credentials, and was not copied.")
            return source
        if copy is None and [names[x] for x in names.keys() - copies].count(name) == 1:
            # A copy that lacks private files has another digest, so only its name tells.
            spare = (copies[x] for x in copies.keys() - names)
            copy = next((x for x in spare if x.name == name and x.is_dir()), None)
        if copy is None:
            cause = "is large or remote, or has hidden files,"
            self.note(f"{source} {cause} and was not copied. Its digest: {digest}")
            self._large[source, digest] = None
            return source
        if digest not in copies:
            self.note(f"The hidden and key files in {source} were not copied.")
        if (name, digest) not in self._places:
            taken = any(name.lower() == other.lower() for other, _ in self._places)
            self._places[name, digest] = f"{_INPUTS}/{f'{digest[:8]}/' * taken}{name}"
            copy_input(copy, self._root / self._places[name, digest])
        return self._places[name, digest]

    def note(self, words: str) -> None:
        self.notes[words] = None

    def finish(self, state: RunState, spec: Data) -> None:
        used = sorted(self._used.values(), key=lambda each: each[0].published_at)
        self._write_code(used)
        reads = {x: was for manifest, _, _ in used for x, was in (manifest.reads or {}).items()}
        pins = []
        for read, was in reads.items():
            kind, _, name = read.partition(":")
            if kind == "dataset" and was:
                dataset, _, revision = name.partition("@")
                pins.append((f"datasets/{dataset}", revision, was))
            elif kind in ("file", "code") and was:
                self._copy_read(read, name, was)
            elif kind == "variable" and was:
                self.note(f"A stage read the variable {name}, whose value is not recorded.")
            elif kind in ("module", "source") and was and not self._has_module(name):
                self.note(f"A stage imported {name} by a computed name, and it was not kept.")
        self._hide_secrets()
        for path, value in located_texts(spec):
            for label, _ in _LABEL.findall(value):
                if is_credential(label, "0x-0x-0x") or label in path:
                    self.note(f"{'.'.join(path)} has the label <{label}> in place of a secret.")
            if "${oc.env" in value:
                self.note(f"{'.'.join(path)} depends on an environment variable.")
        copied = [digest_path(self._root / place) for place in self._places.values()]
        lock = Lock(run_id=state.info.run_id, pins=pins, large=list(self._large), copied=copied)
        (self._root / LOCK).write_text(lock.model_dump_json(indent=1), "utf-8")
        versions = state.info.packages | {x: y for _, z, _ in used for x, y in z.versions.items()}
        (self._root / _REQUIREMENTS).write_text(_requirements(versions), "utf-8")

    def _write_code(self, used: Sequence[tuple[Manifest, Provenance, Manifest]]) -> None:
        """Packages are taken whole, and each stage's own modules as that stage had them."""
        around: dict[str, Manifest] = {}  # by file, the copy to take it from
        own: dict[str, Manifest] = {}
        digests: dict[str, str] = {}
        for manifest, made, code in used:
            reads = [read.partition(":")[::2] for read in manifest.reads or ()]
            modules = [*made.code, *(x for kind, x in reads if kind in ("module", "source"))]
            files = [x for module in modules for x in _files_of(module)]
            files += [name for kind, name in reads if kind == "packaged"]
            tops = {"retentia", *(file.partition("/")[0] for file in files)}
            around |= {file: code for file in code.files if file.partition("/")[0] in tops}
            for module, digest in made.code.items():
                differs = digests.setdefault(module, digest) != digest
                for file in filter(code.files.__contains__, _files_of(module)) if differs else ():
                    if file in own and own[file].files[file] != code.files[file]:
                        self.note(
                            "The run took outputs of earlier code, by `--reuse` or `from`. The "
                            "folder has the newest code, so those stages may come out differently."
                        )
            own |= {file: code for file in files if file in code.files}
        fetched = {code.attempt: self._workspace.outputs.fetch(code) for _, _, code in used}
        for file, code in (around | own).items():
            if any(map(is_private, file.split("/"))):
                self.note(f"{file} holds credentials, and was not copied.")
            elif not file.startswith(_ORCHESTRATION):
                (copy := self._root / CODE / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(fetched[code.attempt] / file, copy)

    def _has_module(self, module: str) -> bool:
        return any((self._root / CODE / file).exists() for file in _files_of(module))

    def _copy_read(self, read: str, name: str, was: str) -> None:
        """A file that a stage opened by itself. The store has only its digest."""
        now = Surroundings(self._workspace.storage, dict, str)
        source, parts = Path(now.place(name)), Path(name).parts
        if any(is_private(x) and x != ".." for x in (*parts, source.resolve().name)):
            self.note(f"A stage opened the private file {name} by itself. It was not copied.")
            return
        copy, is_inside = self._root / name, not name.startswith(("/", "~", "$"))
        taken = [SPEC, _REQUIREMENTS, LOCK, CODE, *self._places.values()]
        is_free = not any(copy.is_relative_to(self._root / x) for x in taken) and not copy.is_dir()
        is_small = source.is_file() and source.stat().st_size <= SMALL_BYTES
        is_wanted = is_inside and ".." not in parts and is_small
        if is_wanted and is_free and now.state(read, Given({}, (), str)) == was:
            copy_input(source, copy)
        elif not (is_wanted and copy.is_file() and digest_path(copy) == was):
            self.note(
                f"A stage opened {name} by itself. It has changed since, is large, is outside the "
                f"project, or its path is taken in the folder. It was not copied. Its digest: {was}"
            )
            return
        self.note(f"A stage opens {name} by itself, so start the run from within the folder.")

    def _hide_secrets(self) -> None:
        """The store keeps code and inputs as they were, but this folder is for others."""
        for file in sorted(filter(Path.is_file, self._root.rglob("*"))):
            name = file.relative_to(self._root)
            if name.is_relative_to(f"{CODE}/retentia") or file.stat().st_size > _SETTINGS_BYTES:
                continue
            data = file.read_bytes()
            for secret, label in secrets_in_file(name, data.decode(errors="replace")).items():
                file.write_bytes(data := data.replace(secret.encode(), f"<{label}>".encode()))
                self.note(f"{name} has the label <{label}> in place of a secret.")


def _files_of(module: str) -> list[str]:
    return [module.replace(".", "/") + end for end in (".py", "/__init__.py")]


def _requirements(versions: Mapping[str, str]) -> str:
    """A build's mark, such as `+cpu`, is left off, since an index does not know it."""
    python, own = (versions.get(name, "of an unknown version") for name in ("python", "retentia"))
    lines = [f"# The run had Python {python} and Retentia {own}. Install that too."]
    for name in sorted(versions.keys() - {"python", "retentia", "pip"}):
        lines.append(f"{name}=={versions[name].partition('+')[0]}")
    return "\n".join(lines) + "\n"


def _at(value: Any, path: OptionPath) -> Any:
    for key in path:
        children = dict(enumerate(value)) if isinstance(value, list) else value
        value = children.get(key) if isinstance(children, dict) else None
    return value


def _with(written: Any, shown: Any, path: OptionPath, new: str) -> Any:
    """`written` with `new` at `path`. Where it has a default or a short form, `shown` fills in."""
    if not path:
        return new
    fits = type(written) is type(shown) and (isinstance(shown, dict) or len(shown) == len(written))
    changed = (written if fits else shown).copy()
    changed[path[0]] = _with(_at(changed, path[:1]), shown[path[0]], path[1:], new)
    return changed
