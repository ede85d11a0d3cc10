"""`compare`: what differs between runs, their metrics, and their answers to the same questions."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

from retentia.orchestration.cli import text
from retentia.orchestration.cli.summary import ranking_metrics, score, trial_range
from retentia.orchestration.cli.tables import print_note, print_table
from retentia.orchestration.errors import UsageError
from retentia.orchestration.planning.earlier import option_leaves, select_stages
from retentia.orchestration.records.asking import catch_up
from retentia.orchestration.records.database import Connection, literal, reading
from retentia.orchestration.records.duckdb_replay import DuckDBReplay
from retentia.orchestration.records.labels import recorded_spec, trial_label
from retentia.orchestration.records.queries import HEADLINE, answers
from retentia.orchestration.records.recorder import Backlog
from retentia.orchestration.store.state import RunState
from retentia.orchestration.sweeps.ranking import PHASE, Standing, ranked, standings
from retentia.orchestration.workspace import Workspace

_KINDS = ("stage", "option", "data", "code", "library")
_CODE_READS = ("code", "module", "built-in", "source", "docstrings")
_NONE = "-"
_Z = NormalDist().inv_cdf(0.975)

Fact = tuple[str, str, str]  # kind, stage, name
Item = tuple[str, str, str, str]  # stage, facet, question, expected


@dataclass(frozen=True)
class Side:
    """A column of the comparison: one trial, or several whose mean is taken."""

    label: str
    state: RunState
    trials: list[int]


@dataclass(frozen=True)
class Answer:
    reply: str
    score: float | None
    group: object  # the items of one tend to fail together


def compare(
    workspace: Workspace, written: Sequence[str], form: str = "table", most: int = 20
) -> None:
    if len(written) < 2:
        raise UsageError("Name two runs or more, as in `retentia compare baseline last`.")
    sides = [_side(workspace, each) for each in written]
    labels = [side.label for side in sides]
    print_table(form, ["", "run", "name", "status", "trials"], list(map(_heading, sides)), "Runs")
    if rows := list(_differences(workspace, sides)):
        print_table(form, ["kind", "stage", "name", *labels], rows, "What differs")
    else:
        print_note(form, "No option, code or data differs.")
    if rows := list(_metrics(sides)):
        print_table(form, ["metric", *labels, *["change"] * (len(sides) == 2)], rows, "Metrics")
    if any(len(side.trials) > 1 for side in sides):
        print_note(form, "Over several trials, a metric is their mean ± standard deviation.")
    first, *others = _read_answers(workspace, sides)
    for side, own in zip(sides[1:], others, strict=True):
        if first or own:
            _print_pairs(form, (labels[0], side.label), first, own, most)


def _side(workspace: Workspace, written: str) -> Side:
    run, slash, chosen = written.partition("/")
    state = workspace.runs.state(workspace.runs.find(run))
    if slash:
        ends = re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", chosen)
        if not ends or int(ends[1]) > int(ends[2] or ends[1]):
            raise UsageError(f"Write RUN, RUN/TRIAL or RUN/FIRST-LAST; found '{written}'.")
        for end in filter(None, ends.groups()):
            select_stages(state, None, int(end))
        trials = [x for x in state.trials if int(ends[1]) <= x <= int(ends[2] or ends[1])]
    else:
        points = standings(state, state.trials)
        tested = [point for point in points if point.values.get(PHASE) == "test"]
        trials = ranked(tested or points, ranking_metrics(state)[0])[0].trials if points else []
        if len(points) > 1:
            text.warn(f"'{run}' is a sweep, and stands for its best point. {run}/TRIAL is another.")
    if state.status == "running":
        text.warn(f"Run {state.info.run_id} is still going. Only its finished stages have scores.")
    return Side(written, state, trials)


def _heading(side: Side) -> list[str]:
    info, trials = side.state.info, ""
    if points := standings(side.state, side.trials) if info.sweep else []:
        trials = f"{trial_range(side.trials)} {trial_label(points[0].values) * (len(points) == 1)}"
    return [side.label, info.run_id, info.name, side.state.status, trials.strip()]


def _differences(workspace: Workspace, sides: Sequence[Side]) -> Iterator[list[str]]:
    found: dict[Fact, list[dict[str, str]]] = defaultdict(lambda: [{} for _ in sides])
    for at, side in enumerate(sides):
        for trial in side.trials:
            for fact, identity, shown in _facts(workspace, side.state, trial):
                found[fact][at][identity] = shown
    # An input file is data where each run knows its content, and otherwise only a path.
    paths = {
        ("option", stage, name)
        for (kind, stage, name), values in found.items()
        if kind == "data" and ("option", stage, name) in found
        if list(map(bool, values)) == list(map(bool, found["option", stage, name]))
    }
    for fact in sorted(found, key=lambda fact: _KINDS.index(fact[0])):
        (kind, stage, _), values = fact, found[fact]
        # A stage that a run lacks has one row, and what an unfinished one read is not known.
        known = values if kind == "stage" else [own for own in values if own]
        if kind == "option":
            staged = found["stage", stage, "uses"]
            known = [own for own, has in zip(values, staged, strict=True) if has]
        if len({bool(own) if fact in paths else frozenset(own) for own in known}) > 1:
            yield [*fact, *(", ".join(own.values()) or _NONE for own in values)]


def _facts(workspace: Workspace, state: RunState, number: int) -> Iterator[tuple[Fact, str, str]]:
    """All that a trial was made from, each with what identifies it and how it is shown."""
    trial = state.trials[number]
    written = recorded_spec(trial.planned.spec).get("stages", {})
    for name, stage in trial.stages.items():
        section, planned = written.get(name, {}), stage.planned
        uses = planned.uses + f" (stored, key {planned.key[:8]})" * bool(section.get("from"))
        yield ("stage", name, "uses"), uses, uses
        for input_, sources in (section.get("needs") or {}).items():
            yield ("option", name, f"needs.{input_}"), str(sources), str(sources)
        manifest = workspace.outputs.manifest(stage.now.attempt or "") if stage.succeeded else None
        made = manifest.provenance if manifest else None
        for path, value, digest in option_leaves(planned.params, made.options if made else None):
            option, identity = ".".join(map(str, path)), json.dumps(value, ensure_ascii=False)
            yield ("option", name, option), identity, value if isinstance(value, str) else identity
            if digest:
                file = str(value).rpartition("/")[2]
                yield ("data", name, option), digest, f"{file} ({digest[:8]})"
        if manifest is None or made is None:
            continue
        for module, digest in made.code.items():
            yield ("code", "", module), digest, digest[:8]
        for library, version in made.versions.items():
            yield ("library", "", library), version, version
        for read, was in (manifest.reads or {}).items():
            kind = read.partition(":")[0]
            if kind not in ("name", "producer"):
                fact = ("code" if kind in _CODE_READS else "data", name, read)
                yield fact, was, was[:8] or "absent"


def _metrics(sides: Sequence[Side]) -> Iterator[list[str]]:
    points, percent = [], set()
    for side in sides:
        points.append(Standing({}, side.trials))
        for trial in side.trials:
            points[-1].metrics.append({})
            for name, stage in side.state.trials[trial].stages.items():
                found = side.state.attempt_of(stage).findings
                percent |= {f"{name}.{metric}" for metric in found.percent}
                for metric, value in found.metrics.items() if stage.succeeded else ():
                    points[-1].metrics[-1][f"{name}.{metric}"] = value
    names = dict.fromkeys(name for point in points for own in point.metrics for name in own)
    for name in sorted(names, key=lambda name: name.partition(".")[2] not in HEADLINE):
        row = [name]
        for point in points:
            odd = (str(x[name]) for x in point.metrics if not math.isfinite(x.get(name, 0)))
            row.append(score(point, name, name in percent) or next(odd, _NONE))
        if len(points) == 2:
            old, new = (point.mean(name) for point in points)
            change = 0.0 if old is None or new is None else new - old
            shown = "+" * (change > 0) + text.number(change, percent=name in percent)
            row.append(shown if change else "")
        yield row


def _read_answers(workspace: Workspace, sides: Sequence[Side]) -> list[dict[Item, Answer]]:
    catch_up(workspace, text.warn)
    with reading(workspace.database) as connection:
        ended = connection.execute("SELECT run_id FROM runs WHERE status != 'running'").fetchall()
    backlog = Backlog(workspace, DuckDBReplay(workspace))
    for side in sides:
        if (side.state.info.run_id,) not in ended:  # such as one that a cluster made
            backlog.add(side.state.info)
    if failure := backlog.finish():
        text.warn(failure)
    with reading(workspace.database) as connection:
        return [_answers(connection, side) for side in sides]


def _answers(connection: Connection, side: Side) -> dict[Item, Answer]:
    """An item that was asked several times, as by several seeds, has its mean score.

    A stage counts only if every trial finished it, since the mean of those that did would flatter.
    Of a sequence of edits only the last evaluation counts.
    """
    rows = connection.execute(f"""
        WITH latest AS (
            FROM ({answers("data->>'record' AS record", "data->>'question' AS plain")})
            WHERE run_id = {literal(side.state.info.run_id)}
              AND trial BETWEEN {min(side.trials, default=0)} AND {max(side.trials, default=0)}
            QUALIFY edit IS NOT DISTINCT FROM max(edit) OVER (PARTITION BY trial, stage)
        )
        SELECT stage, coalesce(facet, ''), question, coalesce(expected, ''),
               string_agg(DISTINCT after, ' / ' ORDER BY after),
               avg(after_score) FILTER (isfinite(after_score)),
               if(count(DISTINCT record) = 1, [min(record)], ['', coalesce(min(plain), question)])
        FROM latest GROUP BY stage, facet, question, expected ORDER BY ALL""").fetchall()
    stages = (each for trial in side.trials for each in side.state.trials[trial].stages.values())
    partial = {stage.planned.name for stage in stages if not stage.succeeded}
    return {x[:4]: Answer(x[4], x[5], tuple(x[6])) for x in rows if x[0] not in partial}


def paired_interval(groups: Sequence[Sequence[float]]) -> tuple[float, float]:
    """A 95 % interval for the mean of differences between scores from 0 to 1.

    The groups are independent, and the items in one need not be. Two imagined groups, one all
    gained and one all lost, keep its coverage where few changed. With one item in each group
    and scores of 0 or 1, this is Bonett and Price's adjusted Wald interval (2012).
    """
    size = fmean(map(len, groups))
    sums = [*((math.fsum(own), len(own)) for own in groups), (size, size), (-size, size)]
    count = sum(n for _, n in sums)
    centre = sum(total for total, _ in sums) / count
    margin = _Z * math.hypot(*(total - centre * n for total, n in sums)) / count
    return max(-1, centre - margin), min(1, centre + margin)


def _print_pairs(
    form: str, labels: tuple[str, str], old: dict[Item, Answer], new: dict[Item, Answer], most: int
) -> None:
    shared = [item for item in old if item in new]
    facets: dict[tuple[str, str], list[tuple[object, float, float]]] = defaultdict(list)
    gains = {}
    for item in shared:
        if (before := old[item].score) is not None and (after := new[item].score) is not None:
            facets[item[:2]].append((old[item].group, before, after))
            gains[item] = round(after - before, 9)
    if rows := [[*facet, *_paired(pairs)] for facet, pairs in facets.items()]:
        columns = ["stage", "facet", "items", *labels, "change", "95% interval", "better", "worse"]
        print_table(form, columns, rows, f"Shared items, from {labels[0]} to {labels[1]}")
    if any(facet == "near" for _, facet in facets):
        print_note(form, "Higher is better: a near item scores where no taught answer spills.")
    if len(shared) < max(len(old), len(new)):
        print_note(
            form,
            f"Of the {len(old)} items of {labels[0]} and the {len(new)} of {labels[1]}, "
            f"{len(shared)} have the same stage, facet, question and expected answer.",
        )
    changed = [x for x in shared if gains.get(x) or old[x].reply != new[x].reply]
    changed.sort(key=lambda item: (not gains.get(item), gains.get(item, 0)))
    rows = [
        [*x, old[x].reply, new[x].reply, f"{gains[x]:+.2g}" if gains.get(x) else ""]
        for x in changed[:most]
    ]
    if rows:
        columns = ["stage", "facet", "question", "expected", *labels, "score"]
        print_table(form, columns, rows, "Answers that changed, the worse first")
    if len(rows) < len(changed):
        print_note(form, f"{len(changed)} answers changed. --answers {len(changed)} shows all.")
    elif shared and not changed:
        print_note(form, "No answer changed.")


def _paired(pairs: Sequence[tuple[object, float, float]]) -> list[str]:
    _, before, after = zip(*pairs, strict=True)
    groups: dict[object, list[float]] = defaultdict(list)
    for group, old, new in pairs:
        groups[group].append(round(new - old, 9))
    changes = [change for own in groups.values() for change in own]
    counts = [str(sum(x > 0 for x in changes)), str(sum(x < 0 for x in changes))]
    if not all(0 <= each <= 1 for each in before + after):  # such as ratings from 1 to 5
        means = [f"{fmean(before):.4g}", f"{fmean(after):.4g}", f"{fmean(changes):+.4g}"]
        return [str(len(pairs)), *means, "", *counts]
    low, high = paired_interval(list(groups.values()))
    means = [f"{fmean(before):.1%}", f"{fmean(after):.1%}", f"{fmean(changes):+.1%}"]
    return [str(len(pairs)), *means, f"[{low:+.1%}, {high:+.1%}]", *counts]
