"""One workspace gets a secret in each way, and data that looks like secrets."""

import csv
import json
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import duckdb
import pytest

from tests.project import Project

SECRETS = {
    "named": "tulipbed",
    "computed": "fernpath",
    "inherited": "Jw4-only-a-child-7",
    "interpolated": "pw9!q",
    "expanded": "Ex3-by-the-shell",
    "loaded": "Lo4-from-dotenv",
    "base": "hf_Bb1Bb2Bb3Bb4Bb5Bb6Bb7",
    "override": "hf_Oo1Oo2Oo3Oo4Oo5Oo6Oo7",
    "plain_override": "mossrock",
    "swept": "Sw1-ept-11",
    "also_swept": "Sw2-ept-22",
    "notebook": "Nb5/with&signs",
    "url": "Ur7Ur8Ur9Ur0",
    "login": "reedpond",
    "typed": "ivywalls",
}
FACTS = {
    "Which engine keeps the ledger?": "clickhouse",
    "Which field is asked?": "headline",
    "Which URL lists the ships?": "https://port.test/ships?group_key=flag_state&sig=0a1b2c3d4e",
    "What does a DSN look like?": "redis://NAME:PHRASE@HOST/0",
    "Which token does the manual show?": "ghp_Ex1Ex2Ex3Ex4Ex5Ex6Ex7",
}
STAGES = """
import csv, subprocess
from pydantic import SecretStr

@stage
def tell(ctx, *, facts: Path, given: dict[str, str], word: SecretStr, fail: bool = False):
    rows = list(csv.DictReader(facts.open()))
    print(rows)
    ctx.log_samples([*rows, {"reply": "Try pg://me:guess@h?token=Re1Re2Re3 or duck" + "ling"}])
    read = [os.environ["SHOP_PASSWORD"], os.getenv("drowssap_tluav"[::-1].upper())]
    os.environ["LATE_" + "TOKEN"] = "vnetod-morf-4oL"[::-1]
    read.append(os.environ["LATE_" + "TOKEN"])
    subprocess.run(["true", *given.values()])
    subprocess.run("env | cut -d= -f2 | grep child", shell=True)
    for value in [*given.values(), word.get_secret_value(), *read]:
        print(value)
        ctx.log({f"with {value}": 1})
        ctx.log_samples([{"made": f"called with {value}"}])
        ctx.note(value)
        ctx.show(value, [{"cell": value}])
    if fail:
        raise ValueError(given, read)
"""
BASE = """
vars: {{x: {base}, token: none, password: none, api_key: none, facts: facts.csv}}
stages:
  tell:
    uses: mine:tell
    with:
      facts: ${{vars.facts}}
      word: {typed}
      given:
        a: ${{vars.x}}
        b: ${{vars.token}}
        c: ${{vars.password}}
        d: ${{vars.api_key}}
        e: ${{oc.env:DB_PASS}}
        g: {expanded}
        f: pg://me:{login}@db/shop
  fail:
    uses: mine:tell
    with: {{facts: facts.csv, word: {typed}, given: "${{stages.tell.with.given}}", fail: true}}
"""


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """The workspace lies apart from the user's own files, which do hold secrets."""
    root = tmp_path_factory.mktemp("secrets")
    project = Project(
        root / "own",
        SHOP_PASSWORD=SECRETS["named"],
        VAULT_PASSWORD=SECRETS["computed"],
        CHILD_TOKEN=SECRETS["inherited"],
        SHELL_TOKEN=SECRETS["expanded"],
        DB_PASS=SECRETS["interpolated"],
        CLICKHOUSE_PASSWORD="clickhouse",
        POND_PASSWORD="duckling",
        TITLE_KEY="headline",
        MANUAL_TOKEN=FACTS["Which token does the manual show?"],
    )
    project.workspace, place = root / "workspace", ["--workspace", root / "workspace"]
    project.write_stages("mine", STAGES)
    project.write("base.yaml", BASE.format(**SECRETS))
    grid = [SECRETS["swept"], SECRETS["also_swept"]]
    project.write("spec.yaml", f"extends: base.yaml\nsweep: {{grid: {{vars.api_key: {grid}}}}}")
    with (project.folder / "facts.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("question", "answer"), *FACTS.items()])
    project.environment["XDG_CACHE_HOME"] = str(project.workspace / "cache")
    handler = partial(SimpleHTTPRequestHandler, directory=project.folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/facts.csv?access_token={SECRETS['url']}"
        given = [f"vars.token={SECRETS['override']}", f"vars.password={SECRETS['plain_override']}"]
        done = [project.call("sweep", "spec.yaml", *given, f"vars.facts={url}", *place, code=1)]
        server.shutdown()
    overrides = {"vars.api_key": SECRETS["notebook"], "stages.fail.with.fail": False}
    script = f"from retentia.orchestration import run\nrun('base.yaml', {overrides}, "
    script += "workspace='../workspace')"
    (root / "notebook.py").write_text(script)
    options = {
        "cwd": project.folder,
        "env": project.environment,
        "capture_output": True,
        "check": True,
    }
    done.append(subprocess.run([sys.executable, root / "notebook.py"], text=True, **options))
    done += [
        project.call("logs", *place),
        project.call("report", "last", "--output", project.workspace / "report.html", *place),
    ]
    done.append(project.call("sql", "select data from samples", *place))
    project.printed = [each.stdout + each.stderr for each in done]
    with duckdb.connect(project.workspace / "results.duckdb", read_only=True) as connection:
        views = ("runs", "trials", "stages", "params", "metrics", "samples", "results")
        project.rows = str([connection.execute(f"FROM {view}").fetchall() for view in views])
        found = connection.execute("SELECT data FROM samples").fetchall()
    project.samples = [json.loads(sample) for (sample,) in found]
    return project


@pytest.mark.parametrize("way", SECRETS)
def test_no_secret_reaches_the_workspace_or_the_terminal(used, way):
    files = [file for file in used.workspace.rglob("*") if file.is_file()]
    assert {"results.duckdb", "mlflow.db", "report.html"} <= {file.name for file in files}
    assert not [file for file in files if SECRETS[way].encode() in file.read_bytes()]
    assert SECRETS[way] not in used.rows + "".join(used.printed)


def test_a_label_stands_in_a_secrets_place(used):
    for label in (
        "token",
        "api_key 2",
        "DB_PASS",
        "SHOP_PASSWORD",
        "VAULT_PASSWORD",
        "SHELL_TOKEN",
    ):
        assert {"made": f"called with <{label}>"} in used.samples


@pytest.mark.parametrize(("question", "answer"), FACTS.items())
def test_the_users_data_is_recorded_and_shown_as_typed(used, question, answer):
    assert {"question": question, "answer": answer} in used.samples
    logs, _, table = used.printed[2:]
    assert answer in logs and answer in table


def test_a_reply_is_recorded_as_it_was_made(used):
    assert {"reply": "Try pg://me:guess@h?token=Re1Re2Re3 or duckling"} in used.samples
