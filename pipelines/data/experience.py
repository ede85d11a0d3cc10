"""The stage `data.experience`."""

import shutil
from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt, TypeAdapter

from retentia.components.data.edits import save_records
from retentia.components.data.records import Record
from retentia.components.families.experience.interface import Environment, Split
from retentia.components.families.experience.reader import (
    Experience,
    Trajectory,
    build_and_solve,
    read_logs,
    save_experience,
    task_folder,
    teachable,
)
from retentia.orchestration import Context, stage
from retentia.pipelines.environment import EnvironmentChoice

_SOLVED = TypeAdapter(Trajectory)


def _check(
    environment: EnvironmentChoice, trajectories: Path | None, columns: dict[str, str] | None
) -> None:
    environment.create()
    if trajectories:
        read_logs(trajectories, lambda _: None, columns)  # the run gives the notes
    elif columns:
        raise ValueError("`columns` names the keys of `trajectories`. Give both or neither.")


@stage(check=_check)
def experience(
    ctx: Context,
    *,
    environment: EnvironmentChoice,
    trajectories: Path | None = None,
    columns: dict[str, str] | None = None,
    training_tasks: PositiveInt = 24,
    test_tasks: PositiveInt = 30,
    offset: NonNegativeInt = 0,
    shown: PositiveInt = 12,
) -> None:
    """Build an environment's held-out tasks, and gather successful trajectories to teach.

    Trajectories that failed, or that open as a held-out task does, are left out and counted in
    `failed` and `withheld`. An environment's own solution counts only if it wins when played.

    The environments take these `options`:

    - `textworld`: `rooms` (1), `objects` (3), `quest_lengths` ([1, 2, 3]), `theme` (`basic`, or
      `house` for long descriptions) and `goal_only` (false; true names only a quest's last action).
      An episode has two turns more than the longest quest.
    - `shop`: `turns` (6). It is won by finishing with the right database of orders.
    - `alfworld`: `test_split` (`valid_unseen`, or `valid_seen`) and `turns` (50), with `files` as
      the folder `json_2.1.1`. Both `put X in/on Y` and `move X to Y` are understood.

    Logs with `text` are in ReAct's form, where a line that starts with `>` is an action, and may be
    any table. A JSON object from names to such texts, like ReAct's prompt files, counts as all
    successes. An action that starts with `think:` is answered `OK.`, and takes a turn without
    reaching the environment.

    A chat may be in OpenAI's, Anthropic's or ShareGPT's form. Its flag may be called `success`,
    `reward`, `resolved` or `status`, and if no chat has one, all count as successes. The user's
    first turn is the task. A tool call becomes an action such as `set_city(id=12)`, and its result
    the observation. What the assistant says before a call, or after `Thought:`, becomes a `think:`
    action, and any other reply an action. System messages and blocks of reasoning are left out,
    with a note.

    Args:
        environment: `textworld`, `alfworld`, `shop` or `module:name`; or a mapping with `name`,
            `options` and `files`.
        trajectories: An agent's logs. By default the environment solves its own training tasks.
        columns: The logs' own names for `success`, and `text`, `messages` or `task` and `steps`.
        training_tasks: How many the environment solves, where there are no logs.
        test_tasks: How many are held out.
        offset: How many test tasks to skip. Choose settings on others than those you report.
        shown: How many of the first trajectories the context condition and any teacher see.
    """
    world = environment.create()
    tests = []
    for index in range(test_tasks):
        files, solved = _task(ctx, environment, world, "test", offset + index)
        shutil.copytree(files, task_folder(ctx.output, index))
        tests.append(solved)
        ctx.progress(index + 1, test_tasks, "test tasks")
    candidates = read_logs(trajectories, ctx.note, columns) if trajectories else {}
    for number in range(0 if trajectories else training_tasks):
        _, candidates[f"Task {number + 1}"] = _task(ctx, environment, world, "train", number)
        ctx.progress(number + 1, training_tasks, "training tasks")
    kept = teachable(candidates, tests)
    _report(ctx, candidates, kept)
    save_records(
        [Record.material("experience", name, x.text) for name, x in kept.items()], ctx.output
    )
    stored = Experience(environment.label, world.instructions, (*kept.values(),), shown, (*tests,))
    save_experience(stored, ctx.output)


def _task(
    ctx: Context, choice: EnvironmentChoice, world: Environment, split: Split, number: int
) -> tuple[Path, Trajectory]:
    """A task's files and its played solution, which are stored as a part."""
    part = ctx.memo(choice, split, number)
    if not part.done:
        with part.write() as folder:
            (folder / "files").mkdir()
            solved = build_and_solve(world, split, number, folder / "files")
            (folder / "solved.json").write_bytes(_SOLVED.dump_json(solved))
    return part.folder / "files", _SOLVED.validate_json((part.folder / "solved.json").read_bytes())


def _report(ctx: Context, candidates: dict[str, Trajectory], kept: dict[str, Trajectory]) -> None:
    failed = sum(not trajectory.success for trajectory in candidates.values())
    withheld = len(candidates) - failed - len(kept)
    left_out = (
        f"Of {len(candidates)} trajectories, {failed} failed and {withheld} open as a held-out "
        "task does. Those are left out"
    )
    if not kept:
        raise ValueError(f"{left_out}, so there is nothing to teach. Give other `trajectories`.")
    if failed or withheld:
        ctx.note(f"{left_out}.")
    ctx.log({"records": len(kept), "failed": failed, "withheld": withheld})
    ctx.log_samples(
        {"name": name, "success": x.success, "taught": name in kept, "text": x.text}
        for name, x in candidates.items()
    )
