import pytest

from retentia.orchestration.errors import UsageError
from retentia.orchestration.execution.hardware import Machine, grant


@pytest.fixture
def granted(plan, project):
    project.write_stages("mine", "@stage(cpu='auto', gpu='auto')\ndef f(ctx): ...")

    def granted(resources, *machines):
        trial = plan(f"stages:\n  a:\n    uses: mine:f\n    resources: {resources}")
        found = grant(trial, trial.steps["a"], [Machine(*each) for each in machines])
        return found.cpu, found.gpu

    return granted


def test_auto_takes_what_the_cluster_has_and_leaves_every_card_usable(granted):
    assert granted("{}", (2, 0)) == (2, 0)
    assert granted("{}", (64, 0)) == (8, 0)
    assert granted("{}", (2, 0), (16, 4)) == (4, 1)
    assert granted("{gpu: 0.25}", (2, 1)) == (0.5, 0.25)
    assert granted("{cpu: 0.5, gpu: 0}", (16, 4)) == (0.5, 0)


def test_what_no_machine_could_run_is_refused(granted):
    with pytest.raises(UsageError, match=r"spec.yaml:4: .* gpu: 1, but there is none"):
        granted("{gpu: 1}", (2, 0))
    with pytest.raises(UsageError, match=r"cpu: 8, but the most .* is 4"):
        granted("{cpu: 8, gpu: 1}", (32, 0), (4, 1))


@pytest.fixture
def team(plan, project):
    project.write_stages(
        "mine", "@stage(cpu='auto', gpu='auto', data_parallel=True)\ndef f(ctx): ..."
    )

    def team(resources, *machines):
        trial = plan(f"stages:\n  a:\n    uses: mine:f\n    resources: {resources}")
        found = grant(trial, trial.steps["a"], [Machine(*each) for each in machines])
        return found.cpu, found.gpu, trial.steps["a"].key

    return team


def test_auto_leaves_room_for_every_worker_and_their_number_stays_out_of_the_key(team):
    key = team("{}", (2, 0))[2]
    assert team("{workers: 2}", (2, 0)) == (1, 0, key)
    assert team("{workers: 4}", (2, 0)) == (0.5, 0, key)
    assert team("{workers: 3}", (8, 0), (8, 0)) == (4, 0, key)
    assert team("{workers: 8}", (1, 0), (16, 4, 2)) == (4, 1, key)


@pytest.mark.parametrize(
    ("resources", "machines", "room"),
    [
        ("{workers: 3, gpu: 1}", [(8, 2)], 2),
        ("{workers: 3, cpu: 2}", [(3, 0), (3, 0)], 2),  # six cores, but a worker is on one machine
        ("{workers: 3, gpu: 0.6}", [(8, 2)], 2),  # and on one card
    ],
)
def test_more_workers_than_could_ever_run_at_once_are_refused(team, resources, machines, room):
    with pytest.raises(UsageError, match=f"spec.yaml:4: .* 3 workers .* room for {room} here"):
        team(resources, *machines)


@pytest.mark.parametrize(
    ("workers", "message"), [(2, "data_parallel=True"), (0, "one or more"), (1.5, "whole number")]
)
def test_workers_are_refused_unless_whole_and_declared(granted, workers, message):
    with pytest.raises(UsageError, match=f"spec.yaml:4: .*{message}"):
        granted(f"{{workers: {workers}}}", (8, 0))
