import os
import socket
import time
from ast import literal_eval
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil
import pytest

from retentia.components.evaluation import confinement, sandbox
from retentia.components.evaluation.sandbox import Limits, Outcome, call_confined, run_program
from retentia.orchestration import shipped_file

LIMITS = Limits(seconds=10, memory_mb=256, confined=confinement.can_confine())
confining = pytest.mark.skipif(not LIMITS.confined, reason="This system has no Landlock")


def test_a_program_passes_by_reaching_its_last_line_and_can_import_its_files():
    files = {"pack/__init__.py": "from pack.inner import word", "pack/inner.py": "word = 'é'"}
    assert run_program("import pack\nassert pack.word == 'é'", LIMITS, files) == Outcome(True, "")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("assert 1 == 2, 'no'", "AssertionError: no"),
        ("def broken(:", "SyntaxError"),
        ("x = '\0'", "null bytes"),
        ("import sys\nsys.exit(0)", "SystemExit"),
        ("import os\nos._exit(0)", "before its last line"),
        ("import os\nprint('passed OK True', flush=True)\nos._exit(0)", "before its last line"),
        ("input()", "EOFError"),
        ("while True:\n    print('x' * 9999)", "printed more"),
        ("open('big', 'wb').write(bytes(2**21))", "too large"),
    ],
)
def test_a_program_that_stops_early_fails_with_the_cause(source, cause):
    outcome = run_program(source, LIMITS)
    assert not outcome.passed
    assert cause in outcome.message


@pytest.mark.skipif(not psutil.LINUX, reason="macOS does not limit the address space")
def test_the_limit_on_memory_decides_whether_a_large_program_passes():
    source = "bytes(300 * 2**20)"
    assert run_program(source, LIMITS) == Outcome(False, "MemoryError")
    assert run_program(source, Limits(10, 1024)).passed


def test_an_endless_loop_runs_out_of_cpu_time(monkeypatch):
    monkeypatch.setattr(sandbox, "_START", 60.0)  # however busy the machine is
    assert "0.05 s of CPU time" in run_program("while True: pass", Limits(0.05, 256)).message


def test_a_sleeping_program_is_ended(monkeypatch):
    monkeypatch.setattr(sandbox, "_START", 0.0)
    assert "still running" in run_program("import time\ntime.sleep(30)", Limits(0.05, 256)).message


def test_a_program_sees_no_variable_of_the_callers(monkeypatch):
    monkeypatch.setenv("RETENTIA_TEST_WORD", "x")
    source = "import os\nassert not {'RETENTIA_TEST_WORD', 'PATH'} & set(os.environ)"
    assert run_program(source, LIMITS).passed


def test_a_programs_children_and_its_scratch_folder_end_with_it():
    source = """
import os, subprocess, sys
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
raise Exception(child.pid, os.path.split(os.getcwd()))
"""
    child, parts = literal_eval(run_program(source, LIMITS).message.removeprefix("Exception: "))
    scratch = Path(*parts)
    assert not scratch.exists()
    for _ in range(400):
        try:
            if psutil.Process(child).status() == psutil.STATUS_ZOMBIE:
                return
        except psutil.NoSuchProcess:
            return
        time.sleep(0.05)
    pytest.fail("The child is still running.")


@pytest.fixture
def outside(tmp_path):
    """Programs that each reach for something of the test's, and succeed unless confined."""
    (diary := tmp_path / "diary").write_text("mine")
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX) as unix,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        yield [
            f"import os, socket, subprocess\n{line}"
            for line in (
                f"open({str(diary)!r}).read()",
                f"os.symlink({str(diary)!r}, 'link'); open('link').read(); os.remove('link')",
                f"subprocess.run(['cat', {str(diary)!r}], check=True)",
                f"os.listdir({str(tmp_path)!r})",
                f"open({str(tmp_path / 'new')!r}, 'w')",
                f"os.truncate({str(diary)!r}, 4)",
                f"socket.socket().connect({tcp.getsockname()})",
                f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {udp.getsockname()})",
                f"socket.socket(socket.AF_UNIX).connect({unix.getsockname()!r})",
                f"open('/proc/{os.getpid()}/environ').read()",
                f"os.kill({os.getpid()}, 0)",
            )
        ]


@confining
def test_a_program_reaches_no_file_server_or_process_outside_unless_unconfined(outside):
    for source in outside:
        assert run_program(source, replace(LIMITS, confined=False)).passed, source
        assert run_program(source, LIMITS).message.startswith(("Permission", "CalledProc")), source


@confining
@pytest.mark.parametrize("version", [1, 3, 6, 99])
def test_nor_does_a_confined_call_under_any_version_of_landlock(outside, monkeypatch, version):
    version = min(version, confinement._landlock_version())
    monkeypatch.setattr(confinement, "_landlock_version", lambda: version)
    monkeypatch.setenv("RETENTIA_TEST_WORD", "x")
    assert call_confined(lambda: [Path("a").write_text("b"), os.getenv("RETENTIA_TEST_WORD")]) == [
        1,
        None,
    ]
    for source in outside:
        with pytest.raises(ChildProcessError, match=r"Permission|CalledProc"):
            call_confined(partial(exec, source, {}))


@confining
def test_a_confined_program_does_ordinary_work_and_changes_no_mode_outside(tmp_path):
    source = f"""
import asyncio, getpass, mimetypes, numpy, os, shutil, sqlite3, tempfile
assert getpass.getuser() and mimetypes.guess_type("a.html")[0] and open("/dev/random", "rb").read(1)
asyncio.run(asyncio.sleep(0))
sqlite3.connect("a").execute("create table t (x)")
os.rename(shutil.copy2("a", tempfile.mkdtemp()), "b")
os.chmod({str(tmp_path)!r}, 0o777)
"""
    mode = tmp_path.stat().st_mode
    assert run_program(source, Limits(10, 1024)) == Outcome(True, "")
    assert tmp_path.stat().st_mode == mode


def test_without_landlock_a_program_runs_only_if_the_user_says_so(monkeypatch):
    monkeypatch.setattr(confinement, "_landlock_version", lambda: 0)
    with pytest.raises(ValueError, match=r"cannot be confined.*run_code: unconfined"):
        run_program("", Limits(10, 256))
    assert run_program("", Limits(10, 256, confined=False)).passed
    assert not [
        x
        for x in shipped_file("general-probe.csv").parents[1].rglob("*.yaml")
        if ": unconfined" in x.read_text()
    ]


def test_a_file_outside_the_scratch_folder_is_refused(tmp_path):
    with pytest.raises(ValueError, match="outside the scratch folder"):
        run_program("", LIMITS, {str(tmp_path / "stray.py"): ""})
    assert not list(tmp_path.iterdir())
