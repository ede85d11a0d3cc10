"""`submit`."""

import sys
import tempfile
import time
from pathlib import Path

from retentia.orchestration.cli.summary import command_line
from retentia.orchestration.errors import UsageError
from retentia.orchestration.jobs.bundle import pack
from retentia.orchestration.jobs.client import Submission
from retentia.orchestration.planning.forecast import Forecast
from retentia.orchestration.redaction import SECRETS
from retentia.orchestration.request import Request
from retentia.orchestration.store.runs import new_run_id
from retentia.orchestration.workspace import Workspace


def submit(workspace: Workspace, request: Request, address: str) -> None:
    if not address.startswith(("http://", "https://")) or SECRETS.hide(address) != address:
        raise UsageError(
            "--address takes the cluster's dashboard, without credentials, such as "
            f"http://127.0.0.1:8265; found {address}."
        )
    default = workspace.storage.location == str(workspace.private / "store")
    if default and workspace.store is None:
        raise UsageError(
            "A cluster needs a store that it can reach too. Give --store s3://BUCKET/PREFIX, "
            "or a folder that all its machines share. The workspace remembers it."
        )
    planner, campaign = request.plan(workspace)
    trials = [*campaign.opening, *campaign.foreseen]
    Forecast.of(workspace.outputs, trials).require_models()
    workspace.prepare()
    name = SECRETS.hide(trials[0].spec.name)
    submission = Submission(
        run_id=new_run_id(), name=name, address=address, submitted_at=time.time()
    )
    with tempfile.TemporaryDirectory() as bundle:
        pack(Path(bundle), submission.run_id, workspace.storage.location, request, planner)
        submission.send(workspace, Path(bundle))
    print(submission.run_id)
    follow, fetch = command_line(workspace, "status"), command_line(workspace, "sync")
    print(
        f"Submitted. Follow it with `{follow} last`; `{fetch}` fetches its results.",
        file=sys.stderr,
    )
