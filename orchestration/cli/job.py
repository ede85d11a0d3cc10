"""What a submitted job runs, in its bundle's folder on the cluster's head."""

import sys
import tempfile
from pathlib import Path

from retentia.orchestration.cli.main import reporting_errors
from retentia.orchestration.cli.running import execute
from retentia.orchestration.execution.driver import Conditions
from retentia.orchestration.jobs.bundle import OWN_FOLDER, Job
from retentia.orchestration.jobs.variables import adopt_variables
from retentia.orchestration.redaction import SECRETS
from retentia.orchestration.stages.lookup import installed_plugins
from retentia.orchestration.workspace import Workspace


def run_job(bundle: Path) -> int:
    job = Job.read(bundle)
    for secret, label in job.secrets.items():
        SECRETS.use(secret, label)
    adopt_variables(job.variables)
    installed_plugins().stages.update(job.plugins)
    request = job.request
    carried = {
        reference: (bundle / copy, source) for reference, (copy, source) in job.files.items()
    }
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Workspace.at(Path(scratch), job.store)
        # The bundle is on the import path. It is not named as the spec's folder, since then the
        # snapshot would leave out the data files of the packages that came along.
        planner, campaign = request.plan(workspace, carried, job.pins, bundle / OWN_FOLDER)
        conditions = Conditions(job.run_id, request.git_commit, "auto", request.fail_fast, False)
        return execute(workspace, planner, campaign, conditions)


if __name__ == "__main__":
    with reporting_errors():
        sys.exit(run_job(Path.cwd()))
