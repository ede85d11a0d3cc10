"""`sql`: its named queries and its formats."""

import csv
import io
import json
import math
import sys

import duckdb
import pytest

from retentia.orchestration import query
from retentia.orchestration.cli.querying import sql
from retentia.orchestration.errors import UsageError
from retentia.orchestration.records.queries import NAMED
from tests.histories import answer, record, scores, stage

FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =A1", "\tx", "\r=A1", "-1+A1"]
HARMLESS = ["a=b", "-0.5", "+1e-3", "a\r=A1", "é", ""]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    samples = [answer("Where?", "Oslo", True), answer("Which?", "Rome", False)]
    samples.append(answer("Hard?", "Rome", False) | {"context_right": False})
    trials = [
        ({"n": 0}, {"e": stage(scores(0.1, 0.2, 1) + scores(0.5, 1.0, 2), samples)}),
        ({"n": 1}, {"e": stage(scores(math.nan, 1.0), status="cached")}),
        ({"n": 2}, {"e": stage(status="failed", error="broke")}),
    ]
    return record(tmp_path_factory.mktemp("sql"), "r1", trials)


@pytest.mark.parametrize(
    ("name", "columns", "expected"),
    [
        ("latest", ["value"], [[0.5], [1.0], ["nan"], [1.0]]),
        ("scores", ["trial", "cr", "rr"], [[0, 0.5, 1.0], [1, "nan", 1.0]]),
        ("mistakes", ["question", "after"], [["Which?", "Rome"], ["Hard?", "Rome"]]),
        ("mistakes", ["question", "original_misses"], [["Which?", False], ["Hard?", True]]),
        ("failures", ["trial", "error"], [[2, "broke"]]),
        ("time", ["computed", "cached", "seconds_spent", "seconds_saved"], [[1, 1, 4, 2]]),
    ],
)
def test_a_named_query_answers_its_question(workspace, capsys, name, columns, expected):
    sql(workspace, name, "json", None, guard=True)
    rows = json.loads(capsys.readouterr().out)
    assert [[row[column] for column in columns] for row in rows] == expected


def test_python_takes_a_named_query_and_warns_of_a_workspace_without_results(workspace, tmp_path):
    assert list(query("failures", workspace=workspace.root)["error"]) == ["broke"]
    with pytest.warns(UserWarning, match="no results yet"):
        assert query("scores", workspace=tmp_path).empty


def test_json_stays_valid_where_a_json_column_is_not(workspace, capsys):
    sql(
        workspace,
        "select to_json(['nan'::double]) as a, 'nan'::json as b",
        "json",
        None,
        guard=True,
    )
    assert json.loads(capsys.readouterr().out) == [{"a": ["nan"], "b": "nan"}]


def test_help_lists_the_named_queries(project):
    shown = project.call("sql", "--help").stdout
    assert all(f"{name:10}{named.answers}" in shown for name, named in NAMED.items())


@pytest.mark.parametrize("guard", [True, False])
def test_csv_guards_formulas_and_leaves_numbers_and_other_text(workspace, capsys, guard):
    cells = ", ".join(f"'{text}'" for text in FORMULAS + HARMLESS)
    sql(workspace, f'select -2 as "=x", {cells}', "csv", None, guard=guard)
    header, row = csv.reader(io.StringIO(capsys.readouterr().out, newline=""))
    mark = "'" if guard else ""
    assert header[0] == f"{mark}=x"
    assert row == ["-2", *(mark + text for text in FORMULAS), *HARMLESS]


@pytest.mark.parametrize("form", ["table", "csv", "json"])
def test_no_format_sends_an_escape_sequence_to_a_terminal(workspace, capsys, monkeypatch, form):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    sql(workspace, "select chr(27) || '[2J' || chr(155) || '2J' as text", form, None, guard=True)
    shown = capsys.readouterr().out
    assert "\x1b[2J" not in shown
    assert "\x9b" not in shown


def test_parquet_keeps_types_and_text_and_a_bad_query_keeps_the_old_file(workspace, tmp_path):
    file = tmp_path / "it's é.parquet"
    sql(workspace, "select n, \"e.cr\", '=1' from results limit 1;", None, file, guard=True)
    for wrong in ["select nothing", "", "drop view runs"]:
        with pytest.raises(UsageError):
            sql(workspace, wrong, None, file, guard=True)
    assert duckdb.read_parquet(str(file)).fetchall() == [(0, 0.5, "=1")]
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    ("query", "form", "output", "message"),
    [
        ("score", None, None, "Did you mean 'scores'"),
        ("scores", "parquet", None, "needs a file"),
        ("scores", None, "x.xlsx", "Give --format"),
        ("scores", None, "missing/x.csv", "no folder"),
        ("scores", "csv", "results.duckdb", "records"),
        ("scores", "csv", ".", "not a regular file"),
    ],
)
def test_a_mistake_is_explained(workspace, query, form, output, message):
    with pytest.raises(UsageError, match=message):
        sql(workspace, query, form, output and workspace.root / output, guard=True)
