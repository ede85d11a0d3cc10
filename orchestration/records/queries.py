"""The queries that have names. The report builds on some of them."""

from typing import NamedTuple


class Query(NamedTuple):
    answers: str
    sql: str


# The value logged last, which is the one that `results` shows.
FINAL = "arg_max(value, (logged_at, coalesce(step, 0)))"

HEADLINE = ("cr", "rr", "cr_chat", "stops", "spill", "lost", "gained")  # of a taught model
_HEADLINE = ",\n       ".join(f"{FINAL} FILTER (name = '{name}') AS {name}" for name in HEADLINE)

SCORES = f"""\
SELECT run_id, trial, stage,
       {_HEADLINE}
FROM metrics JOIN stages USING (run_id, trial, stage)
WHERE name IN {HEADLINE} AND status IN ('done', 'cached')
GROUP BY ALL"""


def _field(*names: str) -> str:
    """Stages have different words for one thing."""
    found = ", ".join(f"data->>'{name}'" for name in names)
    return f"coalesce({found})" if len(names) > 1 else found


def _score(rights: list[str], scores: list[str]) -> str:
    return (
        f"coalesce(try_cast({_field(*rights)} AS BOOLEAN)::DOUBLE, "
        f"try_cast({_field(*scores)} AS DOUBLE))"
    )


def answers(*more: str) -> str:
    """The samples that have a question and a reply, with `more` columns."""
    return f"""\
SELECT {", ".join(["run_id, trial, stage", *more])}, try_cast(data->>'edit' AS INTEGER) AS edit,
       {_field("facet", "set", "task")} AS facet,
       {_field("chat", "question", "input", "source", "text")} AS question,
       {_field("expected", "answers", "label", "reference", "target")} AS expected,
       {_field("vanilla")} AS before, {_field("context")} AS with_context,
       {_field("retrieval")} AS with_retrieval,
       {_field("updated", "predicted", "reply", "translation")} AS after,
       {_score(["vanilla_right"], ["vanilla_score"])} AS before_score,
       {_score(["context_right"], ["context_score"])} AS with_context_score,
       {_score(["retrieval_right"], ["retrieval_score"])} AS with_retrieval_score,
       {_score(["updated_right", "right"], ["updated_score", "score"])} AS after_score
FROM samples
WHERE question IS NOT NULL AND after IS NOT NULL"""


ANSWERS = answers()
_LAST = "run_id = (SELECT max(run_id) FROM runs)"

NAMED = {
    "latest": Query(
        "The last run's final metrics.",
        f"SELECT trial, stage, name, {FINAL} AS value FROM metrics WHERE {_LAST} "
        "GROUP BY ALL ORDER BY ALL",
    ),
    "scores": Query(
        "CR, RR and the chat scores by trial and stage: test trials, then the best CR first.",
        f"SELECT run_id, name, trial, phase, stage, {', '.join(HEADLINE)}, overrides, tags "
        f"FROM ({SCORES}) JOIN runs USING (run_id) JOIN trials USING (run_id, trial) "
        "ORDER BY phase IS NOT DISTINCT FROM 'development', isnan(cr), "
        "cr DESC, rr DESC, run_id, trial, stage",
    ),
    "seeds": Query(
        "The last sweep's final metrics, as mean and standard deviation over its seeds.",
        "SELECT trial, point, stage, name, mean, std, seeds FROM means "
        "WHERE run_id = (SELECT max(run_id) FROM means WHERE point IS NOT NULL OR seeds > 1) "
        "ORDER BY stage, name, trial",
    ),
    "mistakes": Query(
        "The last run's answers short of a full score; last, those that the original also misses.",
        "SELECT trial, stage, edit, facet, question, expected, before, after, "
        "coalesce(greatest(before_score, with_context_score) < 1, false) AS original_misses "
        f"FROM ({ANSWERS}) WHERE {_LAST} AND after_score < 1 "
        "ORDER BY original_misses, after_score, trial, stage, edit, question",
    ),
    "failures": Query(
        "The stages that failed and why, newest first.",
        "SELECT run_id, trial, stage, attempts, error FROM stages WHERE status = 'failed' "
        "ORDER BY run_id DESC, trial, stage",
    ),
    "time": Query(
        "Where each run's time went, and its cache hits.",
        "SELECT run_id, stage, count(*) FILTER (status = 'done') AS computed, "
        "count(*) FILTER (status = 'cached') AS cached, "
        "sum(seconds) FILTER (status != 'cached') AS seconds_spent, "
        "sum(seconds) FILTER (status = 'cached') AS seconds_saved "
        "FROM stages GROUP BY ALL ORDER BY run_id DESC, seconds_spent DESC, stage",
    ),
}
