import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from retentia.orchestration.errors import UsageError
from retentia.orchestration.store import leases
from retentia.orchestration.store.leases import Leases
from retentia.orchestration.store.runs import Heartbeat
from retentia.orchestration.workspace import Workspace


@pytest.fixture
def runs(tmp_path):
    return Workspace.at(tmp_path).runs


def test_no_two_live_runs_ever_hold_one_key(runs):
    names = [f"run{n}" for n in range(4)]
    for name in names:
        runs.beat(name)
    with ThreadPoolExecutor(4) as pool:
        holders = [
            sum(pool.map(lambda name, key=key: Leases(runs, name).acquire(key), names))
            for key in map(str, range(200))
        ]
    assert max(holders) == 1


@pytest.mark.parametrize(("silent_for", "is_free"), [(5, False), (120, True)])
def test_a_lease_from_another_machine_expires_with_its_heartbeat(runs, silent_for, is_free):
    beat = Heartbeat(time=time.time() - silent_for, machine="elsewhere", process=1)
    runs.storage.write("heartbeats/far", beat.encode())
    assert Leases(runs, "far").acquire("key")
    assert Leases(runs, "near").acquire("key") == is_free


def test_a_run_does_not_start_during_gc(runs):
    with (
        leases.collecting(runs),
        pytest.raises(UsageError, match="gc"),
        leases.running(runs, "run"),
    ):
        pass
    assert runs.alive() == []
