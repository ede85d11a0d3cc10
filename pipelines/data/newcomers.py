"""The stage `data.newcomers`."""

from pathlib import Path

from pydantic import NonNegativeInt, PositiveInt

from retentia.components.corpus.population import NEWCOMERS, Population
from retentia.components.data.edits import save_records
from retentia.orchestration import Context, stage


def _check(count: int, offset: int) -> None:
    if offset + count > NEWCOMERS:
        raise ValueError(f"There are {NEWCOMERS} newcomers. Lower `count` or `offset`.")


@stage(check=_check)
def newcomers(
    ctx: Context,
    people: Path,
    *,
    count: PositiveInt = 20,
    offset: NonNegativeInt = 0,
    locality: NonNegativeInt = 4,
) -> None:
    """Make facts to teach about people who are not in a corpus of biographies.

    Args:
        people: The output of `data.biographies`.
        count: How many facts. Each is about another person, and has a biography as its context.
        offset: How many people to skip first.
        locality: For each fact, so many residents of the corpus are asked about, for RR.
    """
    population = Population.load(people)
    facts = [population.fact(number, locality) for number in range(offset, offset + count)]
    save_records(facts, ctx.output)
    ctx.log({"records": len(facts)})
    ctx.log_samples(
        {"question": x.question, "answer": x.answer, "context": x.context} for x in facts
    )
