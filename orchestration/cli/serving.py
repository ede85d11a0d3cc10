"""`ui`, which runs MLflow's own server for as long as the command lasts."""

import contextlib
import errno
import os
import signal
import socket
import subprocess
import sys
import time

from retentia.orchestration.errors import UsageError
from retentia.orchestration.records.mlflow_client import follow_move, sqlite_uri
from retentia.orchestration.workspace import Workspace

_HOST = "127.0.0.1"
_DEFAULTS = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
_STOP_SECONDS = 5.0


def ui(workspace: Workspace, port: int) -> int:
    records = _records(workspace)
    _require_free(port)
    workspace.private.mkdir(exist_ok=True)
    command = [sys.executable, "-m", "mlflow", "server", "--host", _HOST, "--port", str(port)]
    command += ["--workers", "1", "--uvicorn-opts", "--log-level warning", "--no-serve-artifacts"]
    command += ["--default-artifact-root", workspace.artifacts.as_uri()]
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    print("Starting MLflow. Ctrl-C stops it.", file=sys.stderr)
    server = subprocess.Popen(
        command,
        cwd=workspace.private,  # where no module of the user's can shadow one of MLflow's
        env=_DEFAULTS | dict(os.environ) | {"MLFLOW_BACKEND_STORE_URI": records},
        stdout=sys.stderr,
        start_new_session=True,
    )
    try:
        while server.poll() is None and not _is_listening(port):
            time.sleep(0.2)
        if server.poll() is None:
            print(f"http://{_HOST}:{port}", flush=True)
        return 1 if server.wait() else 0
    except KeyboardInterrupt:
        return 130
    finally:
        _stop(server)


def _records(workspace: Workspace) -> str:
    """The URI of the database to serve."""
    if os.environ.get("MLFLOW_TRACKING_URI"):
        raise UsageError(
            "MLFLOW_TRACKING_URI sends runs elsewhere, so look at them there. "
            "Unset it to see this workspace's own mlflow.db."
        )
    file = workspace.mlflow_database
    if file.exists():
        follow_move(file, workspace.artifacts.as_uri())
        return sqlite_uri(file)
    if next(workspace.runs.newest_first(), None):
        raise UsageError(f"{workspace.root} has no mlflow.db. `retentia sync` makes it.")
    raise UsageError(f"{workspace.root} has no runs yet. Try: retentia run teach-facts")


def _require_free(port: int) -> None:
    try:
        socket.create_server((_HOST, port)).close()
    except OSError as error:
        cause = "is in use" if error.errno == errno.EADDRINUSE else "is not open to this user"
        raise UsageError(f"Port {port} {cause}. Choose another with --port.") from None


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0


def _stop(server: subprocess.Popen[bytes]) -> None:
    """MLflow starts processes of its own, which share its group."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(server.pid, signal.SIGTERM)
        try:
            server.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(server.pid, signal.SIGKILL)
