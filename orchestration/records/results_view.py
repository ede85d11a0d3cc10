"""The `results` view: a column for each swept key and each final metric."""

import json

from retentia.orchestration.records.database import Connection, identifier, literal

_FINALS = """(
    SELECT run_id, trial, stage || '.' || name AS name, value, finals.rowid AS position
    FROM internal.stages JOIN internal.finals AS finals USING (attempt)
)"""


def typed_text(value: object) -> tuple[str | None, str]:
    """A value as text, and the SQL type that can read it back."""
    if value is None or isinstance(value, str):
        return value, "VARCHAR"
    kinds: dict[type, str] = {bool: "BOOLEAN", int: "BIGINT", float: "DOUBLE"}
    too_long = isinstance(value, int) and abs(value) >= 2**63
    kind = "VARCHAR" if too_long else kinds.get(type(value), "VARCHAR")
    return json.dumps(value, ensure_ascii=False), kind


def recreate_results(connection: Connection) -> None:
    """DuckDB allows no dynamic PIVOT in a view, so the columns are spelled out."""
    swept = connection.execute(
        "SELECT name, list(DISTINCT type) FILTER (value IS NOT NULL) FROM internal.swept "
        "GROUP BY name ORDER BY min(rowid)"
    ).fetchall()
    metrics = connection.execute(
        f"SELECT name FROM {_FINALS} GROUP BY name ORDER BY min(position), name"
    ).fetchall()

    taken = {"run_id", "trial", "status"}
    columns, joins = ["run_id", "trial", "status"], []
    for prefix, source, found in (
        ("s", "internal.swept", [(name, _common_type(kinds)) for name, kinds in swept]),
        ("m", _FINALS, [(name, "DOUBLE") for (name,) in metrics]),
    ):
        if not found:
            continue
        names = ", ".join(f"{literal(name)} AS {prefix}{at}" for at, (name, _) in enumerate(found))
        joins.append(
            f"LEFT JOIN (PIVOT (SELECT run_id, trial, name, value FROM {source}) ON name "
            f"IN ({names}) USING any_value(value) GROUP BY run_id, trial) USING (run_id, trial)"
        )
        columns += [
            f"{prefix}{at}::{kind} AS {identifier(_distinct(name, taken))}"
            for at, (name, kind) in enumerate(found)
        ]
    connection.execute(
        f"CREATE OR REPLACE VIEW results AS SELECT {', '.join(columns)} "
        f"FROM internal.trials {' '.join(joins)} ORDER BY run_id, trial"
    )


def _common_type(kinds: list[str] | None) -> str:
    if kinds and len(kinds) == 1:
        return kinds[0]
    return "DOUBLE" if set(kinds or ()) == {"BIGINT", "DOUBLE"} else "VARCHAR"


def _distinct(name: str, taken: set[str]) -> str:
    """DuckDB folds the case of column names, so `a.Loss` beside `a.loss` becomes `a.Loss_2`."""
    candidate, count = name, 1
    while candidate.lower() in taken:
        count += 1
        candidate = f"{name}_{count}"
    taken.add(candidate.lower())
    return candidate
