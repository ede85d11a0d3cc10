"""Runs generated Python in a process of its own, confined and under limits.

The program shares its process with its test, so one that sets out to fake its verdict can.
"""

import json
import os
import secrets
import selectors
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, NoReturn

from retentia.components.evaluation import confinement

RunCode = bool | Literal["unconfined"]  # the option by which a stage may run generated code

OUTPUT_BYTES = 2**20  # of what it prints, and of each file that it writes
_WAIT = 5  # wall-clock seconds per second of CPU time, so that a busy machine fails no program
_START = 1.0  # wall-clock seconds for the interpreter to start

# The verdict opens with a word that the program is not told, and goes through a pipe of its own.
# So neither an exit status nor anything printed counts as success.
_RUNNER = Path(confinement.__file__).read_text(encoding="utf-8")
_RUNNER += """
import os, resource, signal, sys, types

def limit(kind, value):
    hard = resource.getrlimit(kind)[1]
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(kind, (value, value))

def run(pipe, seconds, wait, memory, output, confined):
    word, _, source = sys.stdin.buffer.read().partition(b" ")
    write, leave = os.write, os._exit
    try:
        if confined:
            confine(os.getcwd())
    except OSError as error:
        write(int(pipe), word[::-1] + str(error).encode())
        leave(0)
    if sys.platform != "darwin":  # macOS refuses it
        limit(resource.RLIMIT_AS, int(memory))
    limit(resource.RLIMIT_FSIZE, int(output))
    limit(resource.RLIMIT_CORE, 0)
    limit(resource.RLIMIT_CPU, int(seconds) + 2)  # its children inherit this, but no timer
    signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.alarm(int(wait) + 2)  # in case the caller is killed
    sys.argv[:] = ["program"]
    sys.path.insert(0, os.getcwd())
    module = sys.modules["program"] = types.ModuleType("program")
    failure = ""
    try:
        exec(compile(source.decode(), "program", "exec"), vars(module))
    except BaseException as error:
        failure = f"{type(error).__name__}: {error}".removesuffix(": ").replace(sys.path[0], ".")
    write(int(pipe), word + failure[:300].encode(errors="replace"))
    leave(0)

run(*map(float, sys.argv[1:]))
"""


@dataclass(frozen=True)
class Limits:
    seconds: float  # of CPU time
    memory_mb: int  # of address space
    confined: bool = True  # otherwise it has the user's rights over files and the network

    def __post_init__(self) -> None:
        if not 0 < self.seconds < inf or self.memory_mb <= 0:
            raise ValueError("The limits on a program's time and memory must be above 0.")


@dataclass(frozen=True)
class Outcome:
    passed: bool  # it ran to its last line without an exception
    message: str  # why not


def run_program(
    source: str, limits: Limits, files: Mapping[str, str] = MappingProxyType({})
) -> Outcome:
    """Run `source` as the module `program`, in a scratch folder that holds `files` by their paths.

    It can import those, and what is installed. It gets no input and none of the environment.
    If confined, it can reach no other file, no network and no other process.
    """
    if os.name != "posix":
        raise ValueError("Generated code runs on Linux and macOS only. On Windows, use WSL.")
    if limits.confined:
        check_confinement()
    with tempfile.TemporaryDirectory(prefix="retentia-", ignore_cleanup_errors=True) as name:
        scratch = Path(name).resolve()
        for relative, text in files.items():
            path = (scratch / relative).resolve()
            if scratch not in path.parents:
                raise ValueError(f"The file {relative!r} would lie outside the scratch folder.")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        return _run(source, limits, scratch)


def _run(source: str, limits: Limits, scratch: Path) -> Outcome:
    word, wait = secrets.token_hex(16), _START + _WAIT * limits.seconds
    read_end, write_end = os.pipe()
    memory = limits.memory_mb * 2**20
    numbers = (write_end, limits.seconds, wait, memory, OUTPUT_BYTES, int(limits.confined))
    with (
        os.fdopen(read_end, "rb", buffering=0) as verdicts,
        os.fdopen(write_end, "wb") as inherited,
        tempfile.TemporaryFile() as given,
        tempfile.TemporaryFile() as printed,
        selectors.DefaultSelector() as selector,
    ):
        given.write(f"{word} {source}".encode(errors="replace"))
        given.seek(0)
        selector.register(verdicts, selectors.EVENT_READ)
        process = subprocess.Popen(
            [sys.executable, "-B", "-P", "-s", "-X", "utf8", "-c", _RUNNER, *map(str, numbers)],
            stdin=given,
            stdout=printed,
            stderr=printed,
            cwd=scratch,
            env=_environment(scratch),
            pass_fds=[write_end],
            start_new_session=True,
        )
        try:
            inherited.close()
            verdict = os.read(read_end, 4096) if selector.select(wait) else None
        finally:
            # Before the wait, while no other process can have been given the group's number.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            status = process.wait()
        flooded = os.fstat(printed.fileno()).st_size >= OUTPUT_BYTES
    if flooded:
        return Outcome(False, f"It printed more than {OUTPUT_BYTES // 2**20} MiB.")
    if verdict is None:
        return Outcome(False, f"It was still running after {wait:g} s.")
    if verdict.startswith(word[::-1].encode()):
        raise _cannot_confine(verdict[len(word) :].decode())
    if verdict.startswith(word.encode()):
        failure = verdict[len(word) :].decode(errors="replace")
        return Outcome(not failure, failure)
    if -status in (signal.SIGPROF, signal.SIGXCPU):
        return Outcome(False, f"It took more than {limits.seconds:g} s of CPU time.")
    return Outcome(False, f"It ended before its last line, with status {status}.")


def check_confinement() -> None:
    if not confinement.can_confine():
        raise _cannot_confine("that needs Landlock, in Linux 5.13 or later on x86-64 or Arm64")


def _cannot_confine(cause: str) -> ValueError:
    return ValueError(
        f"Generated programs cannot be confined on this machine: {cause}. To run them with your "
        "rights over files and the network, set `run_code: unconfined` for this run. In a shipped "
        "spec, that is `vars.run_code=unconfined` on the command line."
    )


def call_confined(function: Callable[[], Any], readable: Iterable[str] = ()) -> Any:
    """Call `function` in a confined fork of this process. Its result comes back as JSON data.

    Raises:
        ChildProcessError: With the cause, if the function fails.
    """
    check_confinement()
    with (
        tempfile.TemporaryDirectory(prefix="retentia-", ignore_cleanup_errors=True) as scratch,
        tempfile.TemporaryFile() as answer,
    ):
        if not (child := os.fork()):
            _answer(function, scratch, readable, answer.fileno())
        try:
            os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
        finally:
            for kill in (os.killpg, os.kill):
                with suppress(ProcessLookupError):
                    kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
        answer.seek(0)
        failure, result = json.loads(answer.read() or '["its process ended early", null]')
    if failure:
        raise ChildProcessError(failure)
    return result


def _answer(
    function: Callable[[], Any], scratch: str, readable: Iterable[str], answer: int
) -> NoReturn:
    write, leave = os.write, os._exit
    try:
        os.setsid()
        nothing = os.open(os.devnull, os.O_RDWR)
        for inherited in {int(x.name) for x in Path("/proc/self/fd").iterdir()} - {answer}:
            os.dup2(nothing, inherited)  # closed, its number could be reused and closed again
        os.environ.clear()
        os.environ.update(_environment(Path(scratch)))
        os.chdir(scratch)
        tempfile.tempdir = scratch
        confinement.confine(scratch, readable)
        write(answer, json.dumps([None, function()], default=lambda x: x.tolist()).encode())
    except BaseException as error:
        write(answer, json.dumps([f"{type(error).__name__}: {error}", None]).encode())
    finally:
        leave(0)


def _environment(scratch: Path) -> dict[str, str]:
    # A numerical library's pool of threads would use up the address space.
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    folders = dict.fromkeys(["HOME", "TMPDIR"], str(scratch))
    return {"USER": "nobody", "PYTHONHASHSEED": "0", **folders, **threads}
