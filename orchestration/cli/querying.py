"""`sql`."""

import contextlib
import csv
import json
import math
import sys
from collections.abc import Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any

import duckdb

from retentia.orchestration.cli import text
from retentia.orchestration.errors import UsageError
from retentia.orchestration.records import database
from retentia.orchestration.records.duckdb_replay import DuckDBReplay
from retentia.orchestration.records.recorder import Backlog
from retentia.orchestration.workspace import Workspace

Rows = Sequence[Sequence[Any]]


def sql(workspace: Workspace, query: str, form: str) -> None:
    backlog = Backlog(workspace, DuckDBReplay(workspace))
    with contextlib.suppress(OSError):  # the query needs no store
        backlog.adopt()
    if failure := backlog.catch_up():
        print(text.printable(f"warning: {failure}"), file=sys.stderr)
    if not workspace.database.exists():
        print(f"{workspace.root} has no results yet.", file=sys.stderr)
    # All rows are fetched before any is printed: a pager must not keep the database locked.
    with database.reading(workspace.database) as connection:
        try:
            result = connection.execute(query)
            if result is None or result.description is None:
                raise UsageError("The query is empty. Try: retentia sql 'from results'")
            columns, rows = result.description, result.fetchall()
        except duckdb.Error as error:
            raise UsageError(str(error)) from None
    names = [column[0] for column in columns]
    if form == "json":
        _print_json(names, [str(column[1]) == "JSON" for column in columns], rows)
    elif form == "csv":
        csv.writer(sys.stdout, lineterminator="\n").writerows([names, *rows])
    else:
        text.console().print(text.table(names, ([_cell(value) for value in row] for row in rows)))


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    return "NULL" if value is None else value


def _print_json(names: Sequence[str], holds_json: Sequence[bool], rows: Rows) -> None:
    keys: list[str] = []
    for name in names:  # a join may give two columns one name
        while name in keys:
            name += "_"
        keys.append(name)
    objects = [
        {
            key: json.loads(value) if is_json and value is not None else _json_value(value)
            for key, is_json, value in zip(keys, holds_json, row, strict=True)
        }
        for row in rows
    ]
    print(json.dumps(objects, ensure_ascii=False, indent=1))


def _json_value(value: object) -> object:
    if isinstance(value, dict):
        return {str(key): _json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(item) for item in value]
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else str(value)
    if isinstance(value, date | time):
        return value.isoformat()
    return value if value is None or isinstance(value, str | int) else str(value)
