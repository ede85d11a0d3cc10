"""Puts a warm worker back as it was before a stage, so that no stage depends on the last one.

Libraries stay loaded, which is what makes a worker warm. The user's modules do not: each attempt
runs them anew, and so starts with their globals as they are written.

What is put back is the working folder, the environment, `sys.path`, warning filters, the root
logger, the settings of torch, NumPy, pandas, scikit-learn, Matplotlib and `multiprocessing`, and
attributes that the user's code assigned in a library.
"""

import contextlib
import json
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable
from functools import reduce
from operator import attrgetter
from typing import Any

from retentia.orchestration.planning.syntax import Module
from retentia.orchestration.watching import hooks

_MISSING = object()
Setting = tuple[Callable[[Any], Any], Callable[[Any, Any], object]]  # read and set, on a module


def _calls(read: str, write: str) -> Setting:
    return lambda module: attrgetter(read)(module)(), lambda m, value: attrgetter(write)(m)(value)


def _keywords(read: str, write: str) -> Setting:
    return _calls(read, write)[0], lambda module, value: attrgetter(write)(module)(**value)


def _attribute(name: str) -> Setting:
    *owners, last = name.split(".")
    return attrgetter(name), lambda m, value: setattr(reduce(getattr, owners, m), last, value)


def _umask(module: Any) -> int:
    module.umask(mask := module.umask(0o022))
    return int(mask)


def _reset_pandas(module: Any) -> None:
    with warnings.catch_warnings(action="ignore"):  # it warns of each deprecated option
        module.reset_option("all")


_SETTINGS: dict[str, list[Setting]] = {
    "os": [_calls("getcwd", "chdir"), (_umask, lambda m, mask: m.umask(mask))],
    "sys": [
        _calls("getrecursionlimit", "setrecursionlimit"),
        _calls("get_int_max_str_digits", "set_int_max_str_digits"),
        *map(_attribute, ["stdin", "stdout", "stderr", "dont_write_bytecode"]),
        (lambda m: m.argv[:], _attribute("argv")[1]),
    ],
    "gc": [(lambda m: m.isenabled(), lambda m, on: m.enable() if on else m.disable())],
    "locale": [(lambda m: m.setlocale(m.LC_ALL), lambda m, name: m.setlocale(m.LC_ALL, name))],
    "decimal": [(lambda m: m.getcontext().copy(), lambda m, context: m.setcontext(context))],
    "csv": [_calls("field_size_limit", "field_size_limit")],
    "socket": [_calls("getdefaulttimeout", "setdefaulttimeout")],
    "multiprocessing": [
        (
            lambda m: m.get_start_method(allow_none=True),
            lambda m, method: m.set_start_method(method, force=True),
        )
    ],
    "tempfile": [_attribute("tempdir")],
    "warnings": [(lambda m: m.filters[:], lambda m, x: (m.resetwarnings(), m.filters.extend(x)))],
    "logging": [
        (lambda m: m.root.level, lambda m, level: m.root.setLevel(level)),
        (lambda m: m.root.manager.disable, lambda m, level: m.disable(level)),
        (lambda m: m.root.handlers[:], _attribute("root.handlers")[1]),
    ],
    "numpy": [_keywords("geterr", "seterr"), _keywords("get_printoptions", "set_printoptions")],
    "sklearn": [_keywords("get_config", "set_config")],
    "matplotlib": [(lambda m: dict.copy(m.rcParams), lambda m, x: dict.update(m.rcParams, x))],
    "torch": [
        _calls("get_default_dtype", "set_default_dtype"),
        (lambda m: m.get_default_device(), lambda m, _: m.set_default_device(None)),
        _calls("is_grad_enabled", "set_grad_enabled"),
        _calls("is_anomaly_enabled", "set_anomaly_enabled"),
        _calls("get_float32_matmul_precision", "set_float32_matmul_precision"),
        _calls("are_deterministic_algorithms_enabled", "use_deterministic_algorithms"),
        (lambda m: m.is_autocast_enabled("cpu"), lambda m, x: m.set_autocast_enabled("cpu", x)),
        (lambda m: m.get_autocast_dtype("cpu"), lambda m, x: m.set_autocast_dtype("cpu", x)),
        *map(_attribute, ["backends.mkldnn.enabled", "backends.cudnn.benchmark"]),
        *map(_attribute, ["backends.cudnn.deterministic", "backends.cudnn.enabled"]),
    ],
}
# What cannot be read, or differs in each new process, as the state of a random generator does.
_RESETS: dict[str, Callable[[Any], object]] = {
    "random": lambda m: m.seed(),
    "numpy.random": lambda m: m.seed(),
    "time": lambda m: m.tzset(),
    "linecache": lambda m: m.clearcache(),
    "pandas": _reset_pandas,
    "matplotlib.pyplot": lambda m: m.close("all"),
    "duckdb": lambda m: m.close(),  # the connection behind `duckdb.sql`, with its tables
    "torch": lambda m: (
        m.default_generator.seed(),
        m.set_flush_denormal(False),
        m.set_printoptions(profile="default"),
    ),
}


class ProcessState:
    is_spent = False  # whether a stage has left something in this process that cannot be undone
    modules_run: set[str] = set()  # the files of the users' modules that earlier stages have run

    def __init__(self) -> None:
        self.environment = dict(os.environ)
        self._import_path = sys.path[:]
        self._threads = set(threading.enumerate())
        self._settings: dict[str, list[tuple[Setting, object]]] = {}
        self._patched: dict[str, tuple[object, str, object]] = {}
        self._modules = -1
        self.notice_imports([])

    def notice_imports(self, users: Iterable[Module]) -> None:
        """Note libraries' settings once they are loaded, and what `users` will assign to."""
        if self._modules == len(sys.modules):
            return
        self._modules = len(sys.modules)
        for name in [x for x in _SETTINGS if x in sys.modules and x not in self._settings]:
            self._settings[name] = []
            for setting in _SETTINGS[name]:
                with contextlib.suppress(Exception):  # another version of the library has none
                    self._settings[name].append((setting, setting[0](sys.modules[name])))
        for name in [name for module in list(users) for name in module.patches]:
            top, *owners, last = name.split(".")
            if name not in self._patched and top in sys.modules:
                with contextlib.suppress(Exception):  # it is not imported yet
                    owner = reduce(getattr, owners, sys.modules[top])
                    is_class = isinstance(owner, type)  # whose attributes may be inherited
                    was = vars(owner).get(last, _MISSING) if is_class else None
                    was = was if is_class else getattr(owner, last, _MISSING)
                    self._patched[name] = owner, last, was

    def restore(self, watch: hooks.Watch) -> None:
        for owner, name, was in self._patched.values():
            with contextlib.suppress(AttributeError, TypeError):
                delattr(owner, name) if was is _MISSING else setattr(owner, name, was)
        baked = [name for what, name, _ in list(watch.notes) if what == "baked"]
        is_spent = any(os.environ.get(name) != self.environment.get(name) for name in baked)
        for name in watch.set_variables:
            if name in self.environment:
                os.environ[name] = self.environment[name]
            else:
                os.environ.pop(name, None)
        try:
            self._restore_settings()
        except Exception:
            is_spent = True
        self._forget_modules(watch)
        if is_spent or self._has_left_work(watch):
            ProcessState.is_spent = True

    def _restore_settings(self) -> None:
        for name, settings in self._settings.items():
            for (read, write), was in settings:
                if read(sys.modules[name]) != was:
                    write(sys.modules[name], was)
        for name in filter(sys.modules.__contains__, _RESETS):
            _RESETS[name](sys.modules[name])

    def _forget_modules(self, watch: hooks.Watch) -> None:
        added = [x for x in sys.path if x not in self._import_path and hooks.is_installed(str(x))]
        sys.path[:] = [*self._import_path, *added]  # a library may need what it has added
        for name, path in (json.loads(x) for what, x, _ in list(watch.notes) if what == "module"):
            if watch.author(name, path) == hooks.USER:
                self.modules_run.add(path)
                while name:  # with the packages above it, which may have no file
                    sys.modules.pop(name, None)
                    name = name.rpartition(".")[0]

    def _has_left_work(self, watch: hooks.Watch) -> bool:
        """Threads and pools that go on with the stage's code, and so with its state."""
        for thread in set(threading.enumerate()) - self._threads:
            work = getattr(thread, "_target", None) or thread.run
            names = getattr(work, "__globals__", {})
            if watch.author_of(names) == hooks.USER:
                return True
        pools = sys.modules.get("multiprocessing")
        server = getattr(sys.modules.get("multiprocessing.forkserver"), "_forkserver", None)
        return bool((pools and pools.active_children()) or getattr(server, "_forkserver_pid", 0))
