"""Starts a local Ray or a cluster's node, or joins a cluster. Workers import the run's snapshot."""

import atexit
import contextlib
import logging
import os
import shlex
import signal
import socket
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import ray

from retentia.orchestration.errors import UsageError, cluster_error
from retentia.orchestration.execution.hardware import Machine

_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
_FOR_BUSY_MACHINES = {
    "RAY_agent_register_timeout_ms": "600000",
    "RAY_worker_register_timeout_seconds": "600",
    "RAY_raylet_start_wait_time_s": "600",
    "RAY_py_gcs_connect_timeout_s": "120",
    "RAY_worker_niceness": "0",  # at Ray's 15, any other program leaves a stage 3% of a core
}
# A socket's path may have 103 bytes on every system, and Ray adds this to its temporary folder.
_LONGEST_TMPDIR = 103 - len("/ray/session_2000-01-01_00-00-00_000000_4194304/sockets/plasma_store")
# A raylet must have a dashboard agent, and ends with it. This one only waits for the raylet's end.
_IDLE_AGENT = [sys.executable, "-IS", "-c", "import sys; sys.stdin.read()"]


def connect(address: str | None, code: Path) -> None:
    handler = signal.getsignal(signal.SIGTERM)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        if address is None:
            _start(code)
        else:
            _join(address, code)
    signal.signal(signal.SIGTERM, handler)  # Ray's own would exit wherever the driver is


def disconnect() -> None:
    with _remarks_on_stdout():  # of calls to an actor that a busy machine had not started yet
        ray.shutdown()


def scalable_machines() -> list[Machine]:
    """The kinds of node that an autoscaler may start. Ray has no public call for them."""
    with contextlib.suppress(AttributeError):
        groups = ray._private.state.state.get_cluster_config().node_group_configs
        return [Machine.of(each.resources, each.max_count) for each in groups if each.max_count]
    return []


@contextlib.contextmanager
def running_node(address: str | None, host: str | None, cpus: int | None) -> Iterator[Any]:
    """This machine as a node of the cluster at `address`, or else as the head of a new one."""
    private: Any = ray._private
    if not _has_token():
        raise UsageError(
            "A node runs whatever it is sent, so it needs a token. Set RAY_AUTH_TOKEN to the same "
            "long random text on every machine of the cluster."
        )
    if address:
        _reach(address)
    if host:
        try:
            host = socket.gethostbyname(host)
            socket.create_server((host, 0)).close()
        except OSError:
            raise UsageError(f"--host takes an address of this machine; found {host}.") from None
    with _starting({}, address) as temporary:
        options = private.parameter.RayParams(
            gcs_address=address,
            node_ip_address=host or private.services.get_node_ip_address(address),
            temp_dir=f"{temporary}/ray",
            num_cpus=cpus,
        )
        node = private.node.Node(options, head=address is None, shutdown_at_exit=False)
    try:
        yield node
    finally:
        # Asked to end, a stage would count as failed and not as lost. Left alone, Ray's agent
        # would wait a minute for a head that has gone.
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def _has_token() -> bool:
    native: Any = ray._raylet
    try:
        return bool(native.AuthenticationTokenLoader.instance().has_token(ignore_auth_mode=True))
    except ray.exceptions.AuthenticationError as error:  # as for a token's file that is missing
        raise UsageError(f"A node needs a token. {str(error).partition('. ')[0]}.") from None


def _start(code: Path) -> None:
    """Workers inherit the import path, and so take even the orchestration from the snapshot."""
    paths = [_listable(code), os.environ.get("PYTHONPATH")]
    with _starting({"PYTHONPATH": os.pathsep.join(filter(None, paths))}):
        ray.init("local", include_dashboard=False, **_QUIET)


@contextlib.contextmanager
def _starting(settings: dict[str, str], address: str | None = None) -> Iterator[str]:
    """Gives the temporary folder for Ray's processes, which inherit these variables."""
    temporary = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp"
    if len(os.fsencode(temporary := str(Path(temporary).absolute()))) > _LONGEST_TMPDIR:
        temporary = "/tmp"
    own = {"RAY_TMPDIR": temporary, "RAY_enable_pipe_based_agent_to_parent_health_check": "1"}
    try:
        with _variables(_FOR_BUSY_MACHINES | dict(os.environ) | settings | own), _lean():
            yield temporary
    except Exception as error:  # Ray raises plain ones
        if address:
            raise cluster_error(address, error) from None
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")
        raise OSError(
            f"Ray could not start: {cause:.300}. It needs free memory, and a folder to write in: "
            f"{temporary}/ray, which has its logs. Try again, or set RAY_TMPDIR to another folder "
            f"of at most {_LONGEST_TMPDIR} characters."
        ) from None


def _join(address: str, code: Path) -> None:
    if "://" in address:
        raise UsageError(
            f"--address takes 'auto' or HOST:PORT here, on a machine of the cluster; found "
            f"{address}. From elsewhere, use `retentia submit --address http://HOST:8265`."
        )
    # A job's workers have the package already, and a second copy would conflict with it.
    is_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    environment = None if is_job else {"py_modules": [str(code / "retentia")]}
    if address != "auto":
        _reach(address)
    try:
        with _remarks_on_stdout():
            ray.init(address, runtime_env=environment, **_QUIET)
    except (OSError, ValueError, OverflowError, RuntimeError, ray.exceptions.RayError) as error:
        raise cluster_error(address, error) from None


def _reach(address: str) -> None:
    """Ray itself would try for minutes."""
    host, _, port = address.rpartition(":")
    try:
        if not (host and port.isdecimal()):
            raise ValueError("it is not of the form HOST:PORT")
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, ValueError, OverflowError) as error:
        raise cluster_error(address, error) from None


@contextlib.contextmanager
def _remarks_on_stdout() -> Iterator[None]:
    """Ray's C++ side writes to stderr. The driver keeps `sys.stdout` in `ray.log`."""
    before = os.dup(2)
    try:
        os.dup2(sys.stdout.fileno(), 2)
        yield
    finally:
        os.dup2(before, 2)
        os.close(before)


def _listable(folder: Path) -> str:
    """A name for PYTHONPATH, which has no way to escape its separator."""
    if os.pathsep not in str(folder):
        return str(folder)
    scratch = tempfile.TemporaryDirectory()
    atexit.register(scratch.cleanup)
    (link := Path(scratch.name, "code")).symlink_to(folder)
    return str(link)


@contextlib.contextmanager
def _variables(wanted: dict[str, str]) -> Iterator[None]:
    """Only those that differ are touched, since other threads read the environment."""
    before = {name: os.environ.get(name) for name in wanted if os.environ.get(name) != wanted[name]}
    os.environ.update({name: wanted[name] for name in before})
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextlib.contextmanager
def _lean() -> Iterator[None]:
    """Leave out what no stage needs. Ray has no switches for this, so its version is capped.

    The API server starts even with the dashboard off. All that it then does is to probe cloud
    metadata addresses for usage statistics, although those are off too. The autoscaler's monitor,
    the forwarder of workers' output and the dashboard's agent only delay the start.

    A raylet gives its agents 15 seconds to say which ports they have, and then aborts. A busy
    machine needs longer, so here it is told all ports beforehand, and waits for nothing.
    """
    private: Any = ray._private
    native: Any = ray._raylet
    start_raylet, start_process = private.node.Node.start_raylet, private.services.start_ray_process

    def with_ports(node: Any, *arguments: object, **options: object) -> None:
        for name in ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN"):
            unused = getattr(native, f"{name}_PORT_NAME")
            native.persist_port(node.get_session_dir_path(), node.node_id, unused, -1)
        node._ray_params.runtime_env_agent_port = reserve_port()
        start_raylet(node, *arguments, **options)

    def with_idle_agent(command: list[str], kind: str, **options: object) -> object:
        agent = [f"--dashboard_agent_command={shlex.join(_IDLE_AGENT)}"] if kind == "raylet" else []
        return start_process([*command, *agent], kind, **options)

    unneeded = ("start_api_server", "start_monitor", "start_log_monitor")
    methods: dict[str, Any] = dict.fromkeys(unneeded, lambda *_, **__: None)
    with (
        patch.multiple(private.node.Node, start_raylet=with_ports, **methods),
        patch.object(private.services, "start_ray_process", with_idle_agent),
        # Ray quotes its workers' commands for Windows, and a `'` in any path would break them.
        patch.object(private.services.subprocess, "list2cmdline", shlex.join),
    ):
        yield


def reserve_port(family: socket.AddressFamily = socket.AF_INET) -> int:
    """One that the system gives to nobody else while this process lives. Nothing listens on it."""
    holder = socket.socket(family)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # as its server will
    holder.bind(("", 0))
    atexit.register(holder.close)
    return int(holder.getsockname()[1])
