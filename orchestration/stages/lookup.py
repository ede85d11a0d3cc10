"""Finds a stage's function from what a spec writes after `uses`.

Installed packages add stages through the entry point group `retentia.stages`.
"""

import importlib
import re
import sys
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from importlib import metadata, resources
from pathlib import Path
from types import ModuleType

from retentia.orchestration.errors import UsageError, suggest
from retentia.orchestration.stages.declaration import ATTRIBUTE

GROUP = "retentia.stages"


@dataclass(frozen=True)
class Plugin:
    package: str
    target: str  # as the package wrote it, which should be module:function


@dataclass(frozen=True)
class Plugins:
    stages: dict[str, list[Plugin]]  # several packages may claim a name
    unreadable: list[str]  # a message for each package whose entry points cannot be read


@cache
def installed_plugins() -> Plugins:
    """Imports nothing. Of two copies of a package, the first on the import path counts."""
    stages, unreadable, seen = defaultdict(list), [], set()
    for package in metadata.distributions():
        try:
            if GROUP not in (package.read_text("entry_points.txt") or ""):
                continue
            entries = package.entry_points.select(group=GROUP)
        except (TypeError, ValueError) as error:
            unreadable.append(f"the entry points of '{package.name}' cannot be read: {error}")
            continue
        if package.name not in seen:
            seen.add(package.name)
            for entry in entries:
                target = re.sub(r"\s|\[.*\]", "", entry.value)  # the format allows extras
                stages[entry.name].append(Plugin(package.name, target))
    return Plugins(dict(sorted(stages.items())), unreadable)


_BUILT_IN = "retentia.pipelines"
TARGET = re.compile(r"\w+(\.\w+)*:\w+")  # module:name


@cache
def built_in_stages() -> dict[str, str]:
    """Each built-in stage's name and its `module:function`, found without importing it."""
    root = Path(str(resources.files(_BUILT_IN)))
    files = [file for file in sorted(root.glob("*/*.py")) if not file.name.startswith("_")]
    names = [f"{file.parent.name}.{file.stem}" for file in files]
    return {name: f"{_BUILT_IN}.{name}:{name.partition('.')[2]}" for name in names}


def search_beside(folder: Path) -> None:
    """Let modules in `folder` be imported, ahead of any others of their names."""
    if sys.path[:1] != [str(folder)]:
        sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
        importlib.invalidate_caches()


def search_project(folder: Path) -> None:
    """Where a user's modules may lie: beside the spec, or failing that in the working folder."""
    search_beside(folder)
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def target_of(uses: str, folder: Path, others: Iterable[str] = ()) -> str:
    """The `module:function` that `uses` names, in a spec that lies in `folder`.

    `others` are further names that a misspelt one may have been meant for.
    """
    if uses in built_in_stages():
        return built_in_stages()[uses]
    if ":" not in uses and uses in installed_plugins().stages:
        return plugin_target(uses)
    if not TARGET.fullmatch(uses) or uses.partition(":")[0].endswith(".py"):
        known = [*built_in_stages(), *installed_plugins().stages, *others]
        raise UsageError(
            f"unknown stage '{uses}'. {suggest(uses, known)} "
            "A stage of your own is written module:function, without '.py'."
        )
    search_project(folder)
    return uses


def plugin_target(name: str) -> str:
    """The `module:function` of an installed stage, once it is known to load."""
    plugin, *others = installed_plugins().stages[name]
    try:
        if name in built_in_stages():
            raise UsageError(
                f"a built-in stage has that name, and keeps it. Write 'uses: {plugin.target}'."
            )
        if others:
            targets = " or ".join(each.target for each in (plugin, *others))
            raise UsageError(f"'{others[0].package}' adds that name too. Write {targets}.")
        if ":" in name or not TARGET.fullmatch(plugin.target):
            raise UsageError(f"its entry must be NAME = module:function; found '{plugin.target}'.")
        load_function(plugin.target)
    except UsageError as error:
        raise UsageError(
            f"the stage '{name}' of the package '{plugin.package}' cannot be used: {error}"
        ) from None
    return plugin.target


def load_function(target: str) -> Callable[..., None]:
    module_name, _, name = target.partition(":")
    module = _import(module_name)
    function = getattr(module, name, None)
    if function is None:
        stages = [key for key, value in vars(module).items() if _is_stage(value)]
        raise UsageError(f"{module.__file__} has no stage '{name}'. {suggest(name, stages)}")
    if not _is_stage(function):
        raise UsageError(f"{target} is not a stage. Put @stage above the function.")
    return function


def _is_stage(value: object) -> bool:
    return callable(value) and ATTRIBUTE in getattr(value, "__dict__", {})


def _import(name: str) -> ModuleType:
    # Bytecode is trusted by size and second of change, which a quick edit can leave as they were.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, not name.startswith(_BUILT_IN)
    try:
        return importlib.import_module(name)
    except SyntaxError as error:
        raise UsageError(f"{error.filename}:{error.lineno}: {error.msg}.") from None
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            beside = [file.stem for file in sorted(Path(sys.path[0]).glob("*.py"))]
            hint = f" {suggest(name, beside)}" if beside else ""
            raise UsageError(
                f"there is no module '{name}' beside the spec or on the import path.{hint}"
            ) from None
        frames = traceback.extract_tb(error.__traceback__)
        frame = next((frame for frame in frames if frame.name == "<module>"), frames[-1])
        raise UsageError(
            f"importing '{name}' failed at {frame.filename}:{frame.lineno}: "
            f"{type(error).__name__}: {error}"
        ) from None
    finally:
        sys.dont_write_bytecode = before
