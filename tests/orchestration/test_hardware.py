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
