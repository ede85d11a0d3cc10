"""`ui`'s refusals, the names that it shows, and `--version`."""

import socket
from importlib.metadata import version

import pytest

from retentia.orchestration.cli.serving import ui
from retentia.orchestration.errors import UsageError
from retentia.orchestration.records.labels import trial_label
from retentia.orchestration.workspace import Workspace


def test_ui_says_why_it_cannot_start(tmp_path, monkeypatch):
    workspace = Workspace.at(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(UsageError, match="no runs yet"):
            ui(workspace, port)
        (tmp_path / "mlflow.db").touch()
        with pytest.raises(UsageError, match=f"Port {port} is in use"):
            ui(workspace, port)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/other.db")
        with pytest.raises(UsageError, match="elsewhere"):
            ui(workspace, port)


def test_a_trial_is_named_by_its_values_as_briefly_as_stays_clear():
    swept = {"vars.optimizer": {"name": "muon", "options": {"lr": 0.01}}, "a.n": 1, "b.n": None}
    assert trial_label(swept) == "optimizer=muon(lr=0.01) a.n=1 b.n=null"


def test_version_prints_the_installed_version(project):
    assert project.call("--version").stdout == f"retentia {version('retentia')}\n"
