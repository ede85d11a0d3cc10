"""`submit`."""

import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from retentia.orchestration.cli import text
from retentia.orchestration.cli.summary import command_line
from retentia.orchestration.errors import UsageError
from retentia.orchestration.jobs.bundle import pack
from retentia.orchestration.jobs.client import Submission
from retentia.orchestration.planning.forecast import Forecast
from retentia.orchestration.redaction import SECRETS, secrets_in
from retentia.orchestration.request import Request
from retentia.orchestration.store.runs import check_tags, new_run_id
from retentia.orchestration.workspace import Workspace


def submit(workspace: Workspace, request: Request, address: str, tags: Sequence[str] = ()) -> None:
    tags = check_tags(tags)
    if not address.startswith(("http://", "https://")) or secrets_in("", address):
        raise UsageError(
            "--address takes the cluster's dashboard, without credentials, such as "
            f"http://127.0.0.1:8265; found {SECRETS.hide_in(address)}."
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
    name = SECRETS.hide_in({"name": trials[0].spec.name})["name"]
    run_id, store = new_run_id(), workspace.storage.location
    submission = Submission(
        run_id=run_id, name=name, address=address, store=store, submitted_at=time.time()
    )
    with tempfile.TemporaryDirectory() as scratch:
        submission.send(workspace, pack(Path(scratch), run_id, store, request, planner))
    for tag in tags:
        if remark := workspace.runs.tag(run_id, tag):
            text.warn(f"{remark} If the job repeats an unfinished run, that one gives the tag up.")
    files = planner.files.referenced.values()
    for source in sorted({file.source for file in files if not (file.is_copied or file.is_url)}):
        text.warn(
            f"{source} is large or a key, and does not travel with the job. Every machine must "
            "have it under that path. Otherwise give it as a URL."
        )
    print(submission.run_id)
    follow, fetch = command_line(workspace, "status"), command_line(workspace, "sync")
    print(
        f"Submitted. Follow it with `{follow} last`; `{fetch}` fetches its results.",
        file=sys.stderr,
    )
