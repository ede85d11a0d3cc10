"""Notes what Python code reads while a stage runs, and stops it from writing into inputs.

This also runs in every Python that a stage starts, so it imports only the standard library. Paths
are plain text here: pathlib is slow, and is itself among what is watched.
"""

import builtins
import contextlib
import functools
import importlib
import inspect
import json
import os
import pathlib
import sys
from collections.abc import Callable, Iterator
from importlib import machinery, util
from types import CodeType, FrameType
from typing import Any, NamedTuple

SETTINGS = "RETENTIA_WATCH"  # the variable that hands them to the programs that a stage starts
USER, BUILT_IN, LIBRARY, NOBODY, _PYTHON = "user", "built-in", "library", "nobody", "python"
SKIPPED = (".cache", "__pycache__")  # folders that are no part of an input

_STDLIB = os.path.dirname(os.__file__) + "/"
_INSTALLED = (_STDLIB, f"{sys.prefix}/bin/", "/proc/", "/sys/", "/dev/")
# Parts of Python that read for purposes of their own, as libraries do.
_LIKE_LIBRARIES = {"tempfile", "logging", "platform", "ssl", "mimetypes"}
_LIKE_LIBRARIES |= {"zoneinfo", "gettext", "getpass", "urllib", "multiprocessing", "subprocess"}
_NO_READS = {"which", "rmtree", "resolve", "realpath", "makedirs", "mkdir"}
_GLOBS = {"glob", "rglob", "_iglob"}
_GETS = {"", "get", "getenv", "getenvb", "__getitem__", "__contains__", "setdefault", "pop"}
_GETS |= {"expandvars", "format", "substitute", "safe_substitute"}
_READS_SIZE = {"", "stat", "lstat", "getsize", "getmtime", "getctime"}
_BEYOND_SIGHT = {"ctypes", "multiprocessing", "concurrent", "dbm", "sqlite3"}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Audit events, with the places of the arguments that they change.
_CHANGES = {"os.remove": [0], "os.rmdir": [0], "os.mkdir": [0], "os.rename": [0, 1]}
_CHANGES |= {"os.link": [1], "os.symlink": [1], "shutil.rmtree": [0], "os.truncate": [0]}
_CHANGES |= {"os.chmod": [0], "os.utime": [0]}
_stat = os.stat

Note = tuple[str, str, str]  # what was done, to what, and by whom


class Settings(NamedTuple):
    store: str
    snapshot: str
    inputs: list[str]  # those that lie outside the store
    own: list[str]  # the packages that the key covers, wherever they are installed
    libraries: list[str]  # those that are libraries, although they lie in the snapshot
    journal: str  # where other processes put their notes


class WritesIntoInput(PermissionError):
    pass


class Watch:
    """The notes of one attempt in this process. Each has what was found when it was made."""

    def __init__(self, settings: Settings, *, child: bool = False) -> None:
        self.settings = settings
        self.notes: dict[Note, Any] = {}
        self.named: set[str] = set()  # the inputs whose names the stage might ask for
        self.tell: Callable[[Note], None] = lambda note: None
        self.after_import: Callable[[], None] = lambda: None
        self.uses_variable: Callable[[str], None] = lambda name: None  # the user's code does
        self.set_variables: set[str] = set()
        self.set_anyway: set[str] = set()  # those that a loading library or the watch itself set
        self.iterating: tuple[int, int] | None = None  # the frame and line that copy `os.environ`
        self._pid = None if child else os.getpid()
        self._linked: set[int] = set()  # the inodes of inputs that have a second name
        self._authors: dict[str, str] = {}

    def note(self, what: str, name: str, who: str = USER, found: object = None) -> None:
        note = (what, name, who)
        if note in self.notes and (what != "path" or self.notes[note] == found):
            return  # of a path the last sight counts, since a stage may wait for a file
        self.notes[note] = found
        if os.getpid() == self._pid:
            self.tell(note)
            return
        with contextlib.suppress(OSError):  # at once: a forked process ends without notice
            file = os.open(self.settings.journal, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            os.write(file, json.dumps([*note, found]).encode() + b"\n")
            os.close(file)

    def author(self, module: str, file: str) -> str:
        """Whose code a module is."""
        top = module.partition(".")[0]
        if module == __name__ or module.startswith(("retentia.orchestration", "importlib.meta")):
            return NOBODY
        if module in ("traceback", "warnings"):  # they read source only to show it
            return NOBODY
        if top == "retentia":
            return BUILT_IN
        if "-packages/" not in file and (file.startswith(_STDLIB) or file.startswith("<frozen")):
            return LIBRARY if top in _LIKE_LIBRARIES else _PYTHON
        if not file and module != "__main__":
            return LIBRARY  # code that one has generated
        if top in LIBRARIES or top in self.settings.libraries:
            return LIBRARY
        return LIBRARY if is_installed(file) and top not in self.settings.own else USER

    def author_of(self, names: dict[str, Any], otherwise: str = "") -> str:
        """That of the module with these globals. Code without a file is `otherwise` named."""
        file = names.get("__file__") or otherwise
        if (who := self._authors.get(file)) is None:
            who = self.author(str(names.get("__name__")), file)
            self._authors.update({file: who} if names.get("__file__") else {})
        return who

    def caller(self, frame: FrameType | None) -> tuple[str, str, FrameType | None]:
        """Who is behind a call, which function of Python's they called, and their frame."""
        through = ""
        while frame:
            code, names = frame.f_code, frame.f_globals
            if code.co_filename.startswith("<frozen importlib") and code.co_name != "get_data":
                return NOBODY, through, frame
            if names is not globals():
                if (who := self.author_of(names, code.co_filename)) != _PYTHON:
                    return who, through, frame
                through = code.co_name
            elif code.co_name == "get_code":
                return NOBODY, through, frame
            frame = frame.f_back
        return LIBRARY, through, None

    def read(self, what: str, given: object) -> None:
        """`what` is file, listing or path: its content, its entries or that it is there."""
        if (path := _absolute(given)) is None or path == self.settings.journal:
            return
        settings = self.settings
        if path.startswith(settings.store) and not path.startswith(settings.snapshot):
            if what == "file":
                self.note("input", path)
            return
        if is_installed(path) and not any(f"-packages/{top}/" in path for top in settings.own):
            return
        who, through, frame = self.caller(sys._getframe(1))
        if who == NOBODY or through in _NO_READS or (who == LIBRARY and _is_loading(frame)):
            return
        if what == "path" and who == USER and through in _READS_SIZE and kind_of(path) == "file":
            what = "file"
        if ("wrote", path, USER) in self.notes:
            return
        with paused():
            found = {"path": kind_of, "file": stamp_of, "listing": entries_of}[what](path)
        is_globbed = what == "listing" and who == USER and through in _GLOBS
        self.note("globbed" if is_globbed else what, path, who, found)
        if not os.path.isabs(os.fsdecode(given)):  # type: ignore[arg-type]
            self.note("relative", path)

    def write(self, given: object, *, anew: bool, follow: bool) -> None:
        """`anew` says that nothing of the earlier content is left."""
        if (path := _absolute(given)) is None or path == self.settings.journal:
            return
        if not path.startswith(self.settings.store):
            self.note("wrote" if anew else "touched", path)
        folder, name = os.path.split(path)
        with paused():
            real = os.path.realpath(path) if follow else f"{os.path.realpath(folder)}/{name}"
        is_linked = follow and self._linked and _inode(real) in self._linked
        if (is_linked or self._is_input(real)) and not self._is_ours():
            raise WritesIntoInput(
                f"The stage tried to change {name}, which belongs to one of its inputs. Other "
                "stages read that too. Write into ctx.output, or copy the input there first."
            )

    def link(self, source: object, link: object, *, hard: bool) -> None:
        """Publishing copies what a link points to, so that counts as read."""
        path, place = _absolute(source), _absolute(link)
        if path and place and not hard:
            path = _absolute(os.path.join(os.path.dirname(place), os.fsdecode(source)))  # type: ignore[arg-type]
        if path and hard and self._is_input(path):
            self._linked.add(_inode(path))
        elif path:
            self.read("file", path)

    def _is_input(self, path: str) -> bool:
        start = f"{self.settings.store}attempts/"
        if not path.startswith(start):  # a large folder may hold the store, and so ctx.output
            above = (x for x in self.settings.inputs if f"{path}/".startswith(f"{x}/"))
            is_inside = any(set(SKIPPED).isdisjoint(path[len(x) :].split("/")) for x in above)
            return is_inside and not path.startswith(self.settings.store)
        attempt, *inside = path[len(start) :].split("/")
        if inside[:1] != ["output"] or any(name in inside for name in SKIPPED):
            return False
        # It is published here, or was downloaded from a store elsewhere.
        return any(kind_of(f"{start}{attempt}/{x}") for x in ("manifest.json", "fetch.lock"))

    def _is_ours(self) -> bool:
        """Whether the store is at work, perhaps through a library."""
        who, _, frame = self.caller(sys._getframe(1))
        while frame and who == LIBRARY:
            who, _, frame = self.caller(frame.f_back)
        return who == NOBODY


WATCH: Watch | None = None
LIBRARIES: set[str] = set()  # packages that cannot be loaded again, wherever they lie
_PAUSED: set[int] = set()


@contextlib.contextmanager
def watching(watch: Watch) -> Iterator[None]:
    global WATCH
    install()
    WATCH = watch
    try:
        yield
    finally:
        WATCH = None


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Within this, the present thread is not watched."""
    thread = _thread()
    was_paused = thread in _PAUSED
    _PAUSED.add(thread)
    try:
        yield
    finally:
        if not was_paused:
            _PAUSED.discard(thread)


def watch_program() -> None:
    """Watch a Python that a stage has started, for as long as it runs."""
    global WATCH
    if given := os.environ.get(SETTINGS):
        install()
        WATCH = Watch(Settings(*json.loads(given)), child=True)
        WATCH.note("python", json.dumps(sys.orig_argv))


def is_installed(path: str) -> bool:
    if path.startswith("/dev/shm/"):  # where people keep data for speed
        return False
    return path.startswith(_INSTALLED) or "/site-packages/" in path or "/dist-packages/" in path


def kind_of(path: str) -> str:
    """Empty for what is not there."""
    try:
        return "folder" if _stat(path).st_mode & 0o170000 == 0o040000 else "file"
    except (OSError, ValueError):
        return ""


def entries_of(path: str) -> list[str] | None:
    try:
        return sorted(os.listdir(path))
    except (OSError, ValueError):
        return None


def stamp_of(path: str) -> list[int] | None:
    try:
        found = _stat(path)
    except (OSError, ValueError):
        return None
    return [found.st_size, found.st_mtime_ns, found.st_ino]


@functools.cache
def install() -> None:
    """Once in a process. The hooks do nothing while no attempt is watched."""
    LIBRARIES.update({name.partition(".")[0] for name in sys.modules} - {"__main__"})
    sys.addaudithook(_audit)
    for name in ("stat", "lstat", "access"):  # these raise no audit event
        original = getattr(os, name)
        hooked = _before(os, name, lambda watch, path=None, *_, **more: _look(watch, path, more))
        for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            able.update([hooked] if original in able else [])
    environment = type(os.environ)
    _before(environment, "__getitem__", _get_variable)
    _before(environment, "__iter__", _list_variables)
    for name in ("__setitem__", "__delitem__"):
        _before(environment, name, _set_variable)
    _before(inspect, "cleandoc", lambda watch, doc: watch.note("docstring", doc))
    if metadata := sys.modules.get("importlib.metadata"):  # in a worker; it is slow to import
        _before(metadata, "version", _ask_version)
    _before(os.path, "basename", lambda watch, p: _ask_name(watch, p))
    name_of = pathlib.PurePath.name.fget  # type: ignore[attr-defined]
    pathlib.PurePath.name = property(_hooked(name_of, _ask_name))  # type: ignore[assignment, method-assign]
    for name in ("__str__", "__truediv__", "joinpath"):
        _before(pathlib.PurePath, name, _spell)
    _before(os.path, "join", _spell)
    _hook_imports()


_thread: Callable[[], int] = sys.modules["_thread"].get_ident


def _active() -> Watch | None:
    return None if _PAUSED and _thread() in _PAUSED else WATCH


def _hooked(original: Any, hook: Callable[..., object]) -> Any:
    @functools.wraps(original)
    def hooked(*arguments: Any, **more: Any) -> Any:
        if WATCH and (watch := _active()):
            hook(watch, *arguments, **more)
        return original(*arguments, **more)

    return hooked


def _before(owner: object, name: str, hook: Callable[..., object]) -> Any:
    setattr(owner, name, hooked := _hooked(getattr(owner, name), hook))
    return hooked


def _look(watch: Watch, path: object, more: dict[str, Any]) -> None:
    if more.get("dir_fd") is None:
        watch.read("path", path)


def _set_variable(watch: Watch, _: object, key: object, *__: object) -> None:
    who, _, frame = watch.caller(sys._getframe(1))
    watch.set_variables.add(name := _text(key))
    is_own = who == LIBRARY and _is_loading(frame)
    (watch.set_anyway.add if is_own else watch.set_anyway.discard)(name)


def _get_variable(watch: Watch, _: object, key: object) -> None:
    name = _text(key)
    who, through, frame = watch.caller(sys._getframe(1))
    is_copied = frame and watch.iterating == (id(frame), frame.f_lineno)
    is_asked = who != NOBODY and through in _GETS and not is_copied
    if is_asked and who == USER:
        with paused():
            watch.uses_variable(name)
    if name in watch.set_variables:
        if who == LIBRARY and name not in watch.set_anyway and _is_loading(frame):
            watch.note("baked", name, who)
    elif is_asked:
        watch.note("variable", name, who)


def _list_variables(watch: Watch, _: object) -> None:
    who, _, frame = watch.caller(sys._getframe(1))
    watch.iterating = frame and (id(frame), frame.f_lineno)
    if who == USER or (who == LIBRARY and not _is_loading(frame)):
        watch.note("environment", "", who)


def _ask_version(watch: Watch, distribution_name: str) -> None:
    if (who := watch.caller(sys._getframe(1))[0]) in (USER, BUILT_IN):
        watch.note("version", distribution_name, who)


def _ask_name(watch: Watch, path: object) -> None:
    if watch.named:
        with paused():
            text = str(path)
        if text in watch.named:
            who, through, _ = watch.caller(sys._getframe(1))
            if who != NOBODY and not through.startswith(("suffix", "with_")):
                watch.note("name", text)


def _spell(watch: Watch, *pieces: object) -> None:
    """A path that the user's code puts together may be on its way to a compiled library."""
    if watch.author_of(sys._getframe(2).f_globals) == USER:
        with paused():
            text = os.path.join("", *map(_text, pieces))
        if text in watch.named and len(pieces) == 1:
            watch.note("name", text)
        elif not text.startswith(watch.settings.store):
            watch.note("spelled", text)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS or (watch := _active()) is None:
        return
    if event == "open":
        path, _, flags = arguments
        is_new = flags & (os.O_TRUNC | os.O_EXCL) or flags & os.O_ACCMODE == os.O_WRONLY
        if not is_new:
            watch.read("file", path)
        if flags & _WRITING:
            watch.write(path, anew=bool(flags & (os.O_TRUNC | os.O_EXCL)), follow=True)
    elif event in ("os.listdir", "os.scandir"):
        watch.read("listing", "." if arguments[0] is None else arguments[0])
    elif event == "glob.glob":
        watch.note("pattern", _text(arguments[0]))
    elif event in ("pathlib.Path.glob", "pathlib.Path.rglob"):
        watch.note("pattern", "**/" * event.endswith("rglob") + _text(arguments[1]))
    elif event in _CHANGES:
        _change(watch, event, arguments)
    elif event == "import":
        if arguments[1]:  # a compiled module
            LIBRARIES.add(arguments[0].partition(".")[0])
    elif event == "os.fork":
        watch.note("library", "os")
    elif event == "cpython.run_file":
        watch.note("script", os.path.abspath(arguments[0]), USER, stamp_of(arguments[0]))
    elif event in ("sqlite3.connect", "ctypes.dlopen"):
        watch.read("file", arguments[0])
    else:
        _start_program(watch, event, arguments)


def _change(watch: Watch, event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("os.remove", "os.rmdir") and arguments[1] != -1:
        return  # relative to a folder that `rmtree` has opened, and was asked about
    if event == "os.mkdir":
        if (path := _absolute(arguments[0])) is None or kind_of(path):
            return
        if not path.startswith(watch.settings.store):
            watch.note("made", path)
    if event in ("os.link", "os.symlink"):
        watch.link(arguments[0], arguments[1], hard=event == "os.link")
    if event == "os.rename" and kind_of(path := _absolute(arguments[0]) or "") == "file":
        watch.read("file", path)
    for place in _CHANGES[event]:
        in_place = event in ("os.truncate", "os.chmod", "os.utime")
        # Copying a link sets the link's own time, and the event does not tell that apart.
        watch.write(arguments[place], anew=not in_place, follow=in_place and event != "os.utime")


def _start_program(watch: Watch, event: str, arguments: tuple[Any, ...]) -> None:
    words = ["sh", "-c", arguments[0]] if event == "os.system" else arguments[1]
    folder = _absolute((arguments[2] if event == "subprocess.Popen" else None) or ".")
    who, _, frame = watch.caller(sys._getframe(1))
    while frame and frame.f_globals.get("__name__") == "subprocess":
        who, _, frame = watch.caller(frame.f_back)
    if who in (USER, LIBRARY) and not (who == LIBRARY and _is_loading(frame)):
        watch.note("program", json.dumps([folder, *map(_text, words)]), who)


_EVENTS = {"open", "os.listdir", "os.scandir", "import", "os.fork", "cpython.run_file", *_CHANGES}
_EVENTS |= {"sqlite3.connect", "ctypes.dlopen", "subprocess.Popen", "os.system", "os.exec"}
_EVENTS |= {"os.posix_spawn", "glob.glob", "pathlib.Path.glob", "pathlib.Path.rglob"}


def _hook_imports() -> None:
    statement, by_name = builtins.__import__, importlib.import_module
    from_bytecode = machinery.SourceFileLoader.get_code
    compiled: dict[tuple[str, bytes], CodeType] = {}

    def imported(name: str, names: Any, computed: bool, load: Callable[[], Any]) -> Any:
        if (watch := _active()) is None or not isinstance(names, dict):
            return load()
        who = watch.author_of(names)
        top = name.partition(".")[0]
        if who == LIBRARY and not computed and top and top != "__main__":
            LIBRARIES.add(top)  # the library holds on to it
        if computed and top == "retentia":
            watch.note("built-in", name)
        if who not in (USER, BUILT_IN):
            return load()
        try:
            module = load()
        except ModuleNotFoundError:
            if computed and who == USER:
                watch.note("absent", name)
            raise
        file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__") or ""
        is_foreign = top not in sys.stdlib_module_names and file
        beyond = is_foreign and watch.author(name, file) in (LIBRARY, BUILT_IN)
        if who == USER and (top in _BEYOND_SIGHT or beyond):
            watch.note("library", top)
        with paused():
            watch.after_import()
        return module

    @functools.wraps(statement)
    def import_statement(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (),
                         level: int = 0) -> Any:  # fmt: skip
        if WATCH is None or level:
            return statement(name, globals, locals, fromlist, level)
        computed = globals is None or isinstance(fromlist, list)  # `__import__(x)`, or a pickle
        load = functools.partial(statement, name, globals, locals, fromlist)
        return imported(name, globals or sys._getframe(1).f_globals, computed, load)

    @functools.wraps(by_name)
    def import_module(name: str, package: str | None = None) -> Any:
        whole = util.resolve_name(name, package) if package else name
        return imported(whole, sys._getframe(1).f_globals, True, lambda: by_name(name, package))

    def get_code(loader: machinery.SourceFileLoader, name: str) -> CodeType | None:
        """Users' modules skip bytecode files, which are trusted by size and second of change."""
        path = os.path.abspath(loader.path)
        if (watch := _active()) is None or watch.author(name, path) != USER:
            return from_bytecode(loader, name)
        stamp, source = stamp_of(path), loader.get_data(path)
        watch.note("module", json.dumps([name, path]), USER, stamp)
        if (path, source) not in compiled:
            compiled[path, source] = loader.source_to_code(source, path)
        return compiled[path, source]

    builtins.__import__, importlib.import_module = import_statement, import_module
    machinery.SourceFileLoader.get_code = get_code  # type: ignore[assignment, method-assign]


def _is_loading(frame: FrameType | None) -> bool:
    """Whether a library is being imported, which a warm worker does not do again."""
    while frame and WATCH:
        names = frame.f_globals
        if WATCH.author_of(names, "<frozen>") in (USER, BUILT_IN):
            return False
        if frame.f_code.co_name == "<module>" and names.get("__name__") != "__main__":
            return True
        frame = frame.f_back
    return False


def _absolute(given: object) -> str | None:
    """None for a file descriptor."""
    try:
        return os.path.abspath(os.fsdecode(given)) if given != "" else None  # type: ignore[arg-type]
    except (TypeError, OSError):
        return None


def _text(value: Any) -> str:
    return os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else str(value)


def _inode(path: str) -> int:
    return (stamp_of(path) or [0])[-1]
