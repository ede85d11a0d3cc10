"""Finds tasks by name, and loads them only if they may run."""

import difflib
import os
import random
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy
import torch
from lm_eval.tasks import TaskManager

from retentia.components.data.hub_datasets import uncounted_loads
from retentia.components.evaluation.sandbox import check_confinement
from retentia.components.evaluation.suites.harness.confining import (
    confine_scoring,
    runs_code,
    sandboxed_code_eval,
)
from retentia.components.evaluation.suites.harness.settings import HarnessSettings
from retentia.components.training.randomness import random_state, set_random_state

_ALLOW_CODE = "HF_ALLOW_CODE_EVAL"  # the harness's code tasks ask for it


@dataclass(frozen=True)
class Loaded:
    """The harness's tasks and groups by name."""

    tasks: dict[str, Any]
    groups: dict[str, Any]
    asked_as: dict[str, str]  # by task: the name in the settings that stands for it


def load_tasks(settings: HarnessSettings) -> Loaded:
    """A relative path in a local task is relative to the folder of tasks."""
    manager = _manager(settings)
    confined = set()
    for name in settings.tasks:
        if name not in manager.task_index:
            close = difflib.get_close_matches(name, manager.all_tasks, 3)
            hint = f"Did you mean {' or '.join(close)}?" if close else "See `lm-eval ls tasks`."
            local = " A file with invalid YAML is passed over." if settings.folder else ""
            raise ValueError(f"lm-evaluation-harness has no task {name!r}. {hint}{local}")
        risky = {x for x, config in _members(name, manager.task_index) if runs_code(x, config)}
        if risky and not settings.run_code:  # loading such a task already runs its checker
            raise ValueError(
                f"{name} runs code that the model writes. Set `run_code: true` to allow that."
            )
        if risky and settings.run_code != "unconfined":
            check_confinement()
            confined |= risky
    loaded = Loaded({}, {}, {})
    for name in settings.tasks:
        try:
            with surroundings(settings), chdir(settings.folder or "."):
                own = manager.load([name])
        except Exception as error:  # a task's data and functions fail in their own ways
            problem = f"{type(error).__name__}: {error}"
            raise ValueError(f"The harness cannot load {name}. {problem}") from error
        if twice := sorted(own["tasks"].keys() & loaded.tasks.keys()):
            first = loaded.asked_as[twice[0]]
            raise ValueError(f"{first} and {name} both hold the task {twice[0]}. Remove one.")
        for member, task in own["tasks"].items():
            if member in confined or (settings.run_code is True and task.UNSAFE_CODE):
                confine_scoring(member, task, settings)
        loaded.tasks.update(own["tasks"])
        loaded.groups.update(own["groups"])
        loaded.asked_as.update(dict.fromkeys(own["tasks"], name))
    return loaded


@contextmanager
def surroundings(settings: HarnessSettings) -> Iterator[None]:
    """The global state that tasks count on, which is put back afterwards."""
    with ExitStack() as stack:
        stack.enter_context(uncounted_loads())
        stack.callback(set_random_state, random_state())
        random.seed(0)  # the harness's own default, which some tasks shuffle their choices with
        numpy.random.seed(settings.seed)
        torch.manual_seed(settings.seed)
        stack.callback(setattr, sys, "dont_write_bytecode", sys.dont_write_bytecode)
        sys.dont_write_bytecode = True  # the folder of tasks is an input, and must not change
        stack.enter_context(sandboxed_code_eval(settings))
        if settings.run_code and _ALLOW_CODE not in os.environ:
            os.environ[_ALLOW_CODE] = "1"
            stack.callback(os.environ.pop, _ALLOW_CODE, None)
        yield


def _manager(settings: HarnessSettings) -> TaskManager:
    if settings.folder is None:
        return TaskManager()
    folder = settings.folder.resolve()
    local = TaskManager(include_path=folder, include_defaults=False)
    named = {x for name in settings.tasks for x, _ in _members(name, local.task_index)}
    # Indexing the shipped tasks reads some 14,000 files.
    return local if named <= local.task_index.keys() else TaskManager(include_path=folder)


def _members(member: str | dict[str, Any], index: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The names and definitions of a task, group or tag, and of all that is in it."""
    own = {"task": member} if isinstance(member, str) else member
    name = own.get("group") or own.get("task", "")
    entry = index.get(name)
    config = ((entry and entry.cfg) or {}) | ({} if isinstance(member, str) else own)
    yield name, config
    listed = config.get("task")
    tagged = entry.tags if entry is not None and entry.cfg is None else ()
    for inner in listed if isinstance(listed, list) else tagged:
        yield from _members(inner, index)
