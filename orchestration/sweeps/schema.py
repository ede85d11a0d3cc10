"""The keys of a spec's `sweep`, checked."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

from pydantic import Field

from retentia.orchestration.errors import suggest
from retentia.orchestration.spec.document import Document, key_path, resolve_sweep
from retentia.orchestration.spec.limits import MOST_TRIALS
from retentia.orchestration.spec.schema import Section, read_section
from retentia.orchestration.spec.yaml_text import KeyPath
from retentia.orchestration.store.events import Direction

_KINDS = ("uniform", "log", "integer", "choice")
_WHOLE = "a whole number"


class PruneSection(Section):
    metric: str = Field(description="STAGE.METRIC, logged with steps")
    direction: Direction = Field(description="min or max")
    min_steps: int = Field(1, ge=1, strict=True, description=f"{_WHOLE} above zero")
    reduction: int = Field(3, ge=2, strict=True, description=f"{_WHOLE} above one")


class SearchSection(Section):
    space: dict[str, Any] = Field(min_length=1, description="a mapping from spec keys to ranges")
    trials: int = Field(ge=1, strict=True, description=f"{_WHOLE} above zero")
    sampler: Literal["tpe", "random"] = Field("tpe", description="tpe or random")
    seed: int = Field(0, ge=0, strict=True, description=f"{_WHOLE}, zero or more")
    parallel: int = Field(4, ge=1, strict=True, description=f"{_WHOLE} above zero")
    prune: Any = None


class TestSection(Section):
    options: dict[str, Any] = Field(
        {}, alias="with", description="a mapping from spec keys to their test values"
    )
    seeds: list[Any] | None = Field(None, description="a list of seeds, in place of the sweep's")
    per: list[str] = Field([], description="a list of swept keys")


class SweepSection(Section):
    grid: dict[str, Any] = Field({}, description="a mapping from spec keys to lists of values")
    zip: list[list[str]] = Field([], description="a list of lists of grid keys: [[a, b]]")
    widen: str | None = Field(None, description="a grid key whose best must not be at the edge")
    search: Any = None
    seeds: list[Any] | dict[str, list[Any]] | None = Field(
        None, description="a list of seeds, or a mapping from one spec key to such a list"
    )
    objectives: dict[str, Direction] = Field(
        {}, description="a mapping such as {evaluate.cr: max}, each min or max"
    )
    test: Any = None


@dataclass(frozen=True)
class Range:
    kind: str  # one of _KINDS
    values: list[Any]  # the bounds, or the choices


@dataclass(frozen=True)
class SweepSettings:
    document: Document
    axes: list[dict[str, list[Any]]]  # the keys of one axis advance together
    space: Mapping[str, Range]
    search: SearchSection | None
    prune: PruneSection | None
    seed_key: str | None
    seeds: list[Any]
    objectives: dict[str, Direction]
    test: TestSection | None
    widen: str | None

    def written_at(self, key: str) -> KeyPath:
        """Where the values of a swept key stand."""
        if key == self.seed_key:
            return ("sweep", "seeds")
        return ("sweep", "search", "space", key) if self.search else ("sweep", "grid", key)


def read_sweep(document: Document) -> SweepSettings:
    if not document.data.get("sweep"):
        problem = "the spec has no 'sweep'. Add one, or give one here: 'sweep.grid.vars.lr=[1, 2]'."
        raise document.key_error(("sweep",), problem)
    sweep = read_section(SweepSection, resolve_sweep(document), document, ("sweep",))
    if sweep.grid and sweep.search:
        problem = "a sweep has 'grid' or 'search', not both."
        for key in ("grid", "search"):
            if ("sweep", key) in document.inherited:
                problem += f" Drop the inherited one with 'without: [sweep.{key}]'."
        raise document.key_error(("sweep", "search"), problem)
    search = prune = test = None
    if sweep.search is not None:
        search = read_section(SearchSection, sweep.search, document, ("sweep", "search"))
        if search.prune is not None:
            prune = read_section(PruneSection, search.prune, document, ("sweep", "search", "prune"))
    if sweep.test is not None:
        test = read_section(TestSection, sweep.test, document, ("sweep", "test"))
    seed_key, seeds = _seeds(sweep, document)
    space = {
        key: _range(key, given, document) for key, given in (search.space if search else {}).items()
    }
    settings = SweepSettings(
        document,
        _axes(sweep, document),
        space,
        search,
        prune,
        seed_key,
        seeds,
        sweep.objectives,
        test,
        sweep.widen,
    )
    _check_keys(settings)
    _check_test(settings)
    _check_widen(settings)
    _check_metrics(settings)
    _check_size(settings)
    return settings


def _as_written(document: Document, path: KeyPath, resolved: Any) -> Any:
    """A list's references are left for each trial to resolve, since they may name swept keys."""
    value: Any = document.data
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, list) else resolved


def _values(values: object, document: Document, path: KeyPath) -> list[Any]:
    if not isinstance(values, list) or not values:
        problem = f"'{'.'.join(path)}' must be a list of one or more values; found {values!r:.80}."
        raise document.value_error(path, problem)
    return list(_as_written(document, path, values))


def _axes(sweep: SweepSection, document: Document) -> list[dict[str, list[Any]]]:
    grid = {
        key: _values(each, document, ("sweep", "grid", key)) for key, each in sweep.grid.items()
    }
    zipped = [key for keys in sweep.zip for key in keys]
    for key in zipped:
        if key not in grid or zipped.count(key) > 1:
            cause = "twice" if key in grid else f"which is not in the grid. {suggest(key, grid)}"
            raise document.key_error(("sweep", "zip"), f"'zip' names '{key}', {cause.rstrip('.')}.")
    groups = {key: keys for keys in sweep.zip for key in keys}
    axes = []
    for keys in dict.fromkeys(tuple(groups.get(key, [key])) for key in grid):
        if len({len(grid[key]) for key in keys}) > 1:
            found = ", ".join(f"{key} has {len(grid[key])}" for key in keys)
            problem = f"zipped keys need equally many values, but {found}."
            raise document.key_error(("sweep", "zip"), problem)
        axes.append({key: grid[key] for key in keys})
    return axes


def _seeds(sweep: SweepSection, document: Document) -> tuple[str | None, list[Any]]:
    path = ("sweep", "seeds")
    if sweep.seeds is None:
        return None, []
    given = sweep.seeds if isinstance(sweep.seeds, dict) else {"vars.seed": sweep.seeds}
    if len(given) != 1:
        raise document.key_error(path, "'seeds' sets one key. Let the stages share a variable.")
    ((key, seeds),) = given.items()
    _check_seeds(seeds, document, path)
    return key, seeds


def _check_seeds(seeds: list[Any], document: Document, path: KeyPath) -> None:
    if len({repr(seed) for seed in _values(seeds, document, path)}) < len(seeds):
        raise document.key_error(path, "a seed occurs twice, which would understate the spread.")


def _range(key: str, given: object, document: Document) -> Range:
    path = ("sweep", "search", "space", key)
    if not isinstance(given, dict) or len(given) != 1 or next(iter(given)) not in _KINDS:
        raise document.key_error(
            path,
            f"the range of '{key}' must be {{uniform: [LOW, HIGH]}}, {{log: [LOW, HIGH]}}, "
            f"{{integer: [LOW, HIGH]}} or {{choice: [...]}}; found {given!r:.80}.",
        )
    ((kind, values),) = given.items()
    if kind == "choice":
        return Range(kind, _values(values, document, (*path, kind)))
    types = (int,) if kind == "integer" else (int, float)
    bounds = values if isinstance(values, list) else []
    valid = len(bounds) == 2 and all(type(end) in types and abs(end) < 1e300 for end in bounds)
    if not valid or bounds[0] >= bounds[1] or (kind == "log" and bounds[0] <= 0):
        what = {"integer": "whole numbers", "log": "numbers above zero"}.get(kind, "numbers")
        problem = f"'{kind}' of '{key}' takes two {what}, the lower first; found {values!r:.80}."
        raise document.key_error(path, problem)
    return Range(kind, bounds)


def _check_keys(settings: SweepSettings) -> None:
    document = settings.document
    swept = [key for axis in settings.axes for key in axis] + list(settings.space)
    keys = swept + ([settings.seed_key] if settings.seed_key else [])
    if not keys:
        raise document.key_error(("sweep",), "a sweep needs 'grid', 'search' or 'seeds'.")
    for key in keys:
        if key_path(key)[0] not in ("vars", "stages"):
            known = [f"vars.{name}" for name in document.data.get("vars") or {}]
            problem = (
                f"a swept key begins with 'vars.' or 'stages.'. {suggest(f'vars.{key}', known)}"
            )
            raise document.key_error(settings.written_at(key), problem)
    for first, second in combinations(keys, 2):
        if first == second:
            raise document.key_error(
                ("sweep", "seeds"), f"'{first}' is swept and a seed. Keep one."
            )
    if settings.test:
        for key in settings.test.per:
            if key not in swept:
                problem = f"'per' names '{key}', which is not swept. {suggest(key, swept)}"
                raise document.key_error(("sweep", "test", "per"), problem)
        for key in set(settings.test.options) & set(keys):
            problem = f"'{key}' is swept, so the test run takes the winner's value. Remove it here."
            raise document.key_error(("sweep", "test", "with", key), problem)


def _check_test(settings: SweepSettings) -> None:
    document, test, place = settings.document, settings.test, ("sweep", "test")
    if test and test.seeds is not None:
        if not settings.seed_key:
            problem = "the test's seeds take the place of the sweep's. Give 'seeds: [0]' there too."
            raise document.key_error((*place, "seeds"), problem)
        _check_seeds(test.seeds, document, (*place, "seeds"))
    elif test and not test.options:
        raise document.key_error(place, "the test needs other values in 'with', or other 'seeds'.")


def _check_widen(settings: SweepSettings) -> None:
    if (key := settings.widen) is None:
        return
    document, place = settings.document, ("sweep", "widen")
    alone = {name: x for axis in settings.axes if len(axis) == 1 for name, x in axis.items()}
    if key not in alone:
        problem = f"'widen' names '{key}', which must be in the grid and in no 'zip'."
        raise document.key_error(place, f"{problem} {suggest(key, alone)}".strip())
    if not all(type(x) in (int, float) and 0 < x < math.inf for x in alone[key]):
        problem = f"'widen' needs numbers above zero for '{key}'; found {alone[key]!r:.80}."
        raise document.key_error(place, problem)


def _check_metrics(settings: SweepSettings) -> None:
    document, place = settings.document, ("sweep", "objectives")
    if not settings.objectives and (settings.search or settings.test or settings.widen):
        problem = "to choose between trials, the sweep needs 'objectives: {STAGE.METRIC: max}'."
        raise document.key_error(("sweep",), problem)
    metrics: list[tuple[str, KeyPath]] = [(name, (*place, name)) for name in settings.objectives]
    if settings.prune:
        metrics.append((settings.prune.metric, ("sweep", "search", "prune", "metric")))
    stages = document.data.get("stages")
    for name, path in metrics if isinstance(stages, dict) else []:
        stage, _, metric = name.partition(".")
        if stage not in (stages or {}) or not metric:
            hint = suggest(stage, stages or {})
            raise document.key_error(
                path, f"'{name}' must be STAGE.METRIC, of a stage here. {hint}"
            )


def _check_size(settings: SweepSettings) -> None:
    lengths = [len(next(iter(axis.values()))) for axis in settings.axes]
    points = settings.search.trials if settings.search else math.prod(lengths)
    if (trials := points * max(1, len(settings.seeds))) > MOST_TRIALS:
        problem = f"the sweep has {trials:,} trials, and the limit is {MOST_TRIALS:,}."
        raise settings.document.key_error(("sweep",), problem)
