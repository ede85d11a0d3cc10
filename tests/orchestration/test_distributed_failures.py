"""Which failure a team reports, of those that Ray Train's controller sends to the launcher."""

import pickle
from types import SimpleNamespace

import pytest
from ray.exceptions import ActorDiedError, OutOfMemoryError
from ray.train.v2._internal.exceptions import (
    InsufficientClusterResourcesError,
    WorkerGroupStartupFailedError,
    WorkerHealthCheckFailedError,
)
from ray.train.v2.api.exceptions import ControllerError, WorkerGroupError

from retentia.orchestration.execution.cluster import _lost
from retentia.orchestration.execution.data_parallel import _Failed, explain
from retentia.orchestration.execution.messages import Outcome

TASK = SimpleNamespace(attempt="none", secrets={}, attempt_of=lambda rank: f"none-{rank}")


def workers(*failures):
    return WorkerGroupError("", dict(enumerate(failures)))


def raised(error, died=False):
    return _Failed(Outcome("none", error=error, host="here", died=died))


def ended_by(error):
    return WorkerHealthCheckFailedError("", error)


def died_while_starting():
    failure = WorkerGroupStartupFailedError("One of the worker actors failed to initialize")
    failure.__cause__ = ActorDiedError()
    return ControllerError(failure)


CASES = {
    "a death at the start": (died_while_starting(), True, "died"),
    "a death beside its echo": (
        workers(raised("Connection refused"), ended_by(ActorDiedError())),
        True,
        "died",
    ),
    "an error beside its echo": (
        workers(raised("closed by peer", died=True), raised("Bad batch")),
        False,
        "Bad batch",
    ),
    "an error outside the stage": (workers(ImportError("Install s3fs")), False, "Install s3fs"),
    "lack of memory": (
        workers(ended_by(ActorDiedError()), ended_by(OutOfMemoryError("killed"))),
        False,
        "Out of memory",
    ),
    "a small cluster": (
        ControllerError(InsufficientClusterResourcesError("4 GPU")),
        False,
        "4 GPU",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_team_reports_the_cause_and_only_a_death_earns_a_free_retry(case):
    error, died, words = CASES[case]
    outcome = explain(TASK, pickle.loads(pickle.dumps(error)), _lost)
    assert outcome.died is died
    assert words in outcome.error
