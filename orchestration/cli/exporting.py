"""`export`, which calls the stage `model.export` in this process, without Ray or a run."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from retentia.orchestration.cli import text
from retentia.orchestration.errors import UsageError
from retentia.orchestration.execution.producers import input_digests, read_producer
from retentia.orchestration.planning.earlier import CHOOSE_TRIAL, EarlierRuns, select_stages
from retentia.orchestration.planning.options import Options
from retentia.orchestration.stages.context import Producer
from retentia.orchestration.stages.lookup import built_in_stages
from retentia.orchestration.stages.signature import Signature, read_signature
from retentia.orchestration.store.manifest import Manifest
from retentia.orchestration.store.state import RunState
from retentia.orchestration.workspace import Workspace


@dataclass
class _Context:
    """As much of a stage's context as `model.export` uses."""

    output: Path
    producers: dict[Path, Producer] = field(default_factory=dict)

    def producer(self, folder: Path) -> Producer:
        return self.producers[folder]

    def log(self, metrics: Mapping[str, float]) -> None:
        self.note(", ".join(f"{value:,} {name}" for name, value in metrics.items()))

    def note(self, remark: str) -> None:
        text.console(stderr=True).print(text.plain(remark), soft_wrap=True)


def export(
    workspace: Workspace,
    run: str,
    stage: str,
    trial: int | None,
    target: Path,
    given: Mapping[str, object],
) -> None:
    """`given` holds the stage's options, with None for a default."""
    signature, outputs = read_signature(built_in_stages()["model.export"]), workspace.outputs
    options, earlier = _options(signature, given), EarlierRuns(workspace)
    state = earlier.state(run)
    stages = select_stages(state, stage, trial)
    _, model = earlier.one_output(state, stages, CHOOSE_TRIAL)
    with written_whole(target) as draft:
        context, folders = _Context(draft), []
        try:
            for name, manifest in [(stage, model), *_evaluations(earlier, state, model)]:
                folders.append(outputs.fetch(manifest))
                made = read_producer(outputs, manifest)
                context.producers[folders[-1]] = replace(made, title=f"{name} ({made.title})")
            signature.function(context, folders[0], folders[1:], **options)
        except ValueError as error:
            cause = str(error).replace(str(folders[0]), "Its output") if folders else error
            raise UsageError(f"'{stage}' cannot be exported. {cause}") from None
        for file in filter(Path.is_file, draft.rglob("*")):  # safetensors makes private files
            file.chmod(draft.stat().st_mode & 0o666)
    print(target)


def _options(signature: Signature, given: Mapping[str, object]) -> dict[str, object]:
    options = Options()
    for name, option in signature.options.items():
        try:
            value = given.get(name)
            options.values[name] = option.default if value is None else option.validate(value)
        except ValueError as error:
            raise UsageError(f"--{name} {error}") from None
    try:
        if signature.declaration.check:
            options.call(signature.declaration.check)
    except ValueError as error:
        raise UsageError(str(error)) from None
    return options.values


def _evaluations(
    earlier: EarlierRuns, state: RunState, model: Manifest
) -> list[tuple[str, Manifest]]:
    """The run's `eval` stages and users' own that took the model as `after`, or else `model`."""
    found: dict[str | None, tuple[str, Manifest]] = {}
    for number, trial in state.trials.items():
        if all(stage.now.attempt != model.attempt for stage in trial.stages.values()):
            continue
        for name, stage in trial.stages.items():
            uses = stage.planned.uses
            if stage.now.attempt in found or not (uses.startswith("eval.") or ":" in uses):
                continue
            if manifest := earlier.output(stage):
                inputs = input_digests(manifest)
                if model.digest in inputs.get("after", inputs.get("model", ())):
                    place = f"{name} of trial {number}" if len(state.trials) > 1 else name
                    found[manifest.attempt] = (place, manifest)
    return list(found.values())


@contextlib.contextmanager
def written_whole(target: Path) -> Iterator[Path]:
    """An empty folder on the same disk, which becomes `target` if the block ends well."""
    final = target.expanduser().resolve()
    if any(each.is_file() for each in (final, *final.parents)):
        raise UsageError(f"{target} cannot be a folder, since a file is in its way.")
    if final.exists() and any(final.iterdir()):
        raise UsageError(f"{target} is not empty. Choose another folder, or remove it first.")
    if final == Path.cwd() or final.is_mount():
        raise UsageError(f"{target} cannot be replaced as a whole. Name a folder inside it.")
    nearest = next(parent for parent in final.parents if parent.exists())
    with tempfile.TemporaryDirectory(prefix=".retentia-draft-", dir=nearest) as scratch:
        draft = Path(scratch, "draft")  # with the usual permissions, unlike its parent
        draft.mkdir()
        yield draft
        final.parent.mkdir(parents=True, exist_ok=True)
        draft.rename(final)
