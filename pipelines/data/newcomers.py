"""The stage `data.newcomers`."""

from dataclasses import replace
from pathlib import Path
from random import Random

from pydantic import NonNegativeInt, PositiveInt

from retentia.components.corpus.biographies import ask, wordings, write_biography
from retentia.components.corpus.population import ASKED, NEWCOMERS, Population
from retentia.components.data.edits import save_records
from retentia.components.data.records import Probe, Record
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
    residents: tuple[NonNegativeInt, PositiveInt] | None = None,
) -> None:
    """Make facts to teach about people who are not in a corpus of biographies.

    Args:
        people: The output of `data.biographies`.
        count: How many facts. Each is about another person, and has a biography as its context.
        offset: How many people to skip first.
        locality: For each fact, so many residents of the corpus are asked about, for RR.
        residents: [first, count] of those who are asked about. A rehearsal may have the others.
    """
    population = Population.load(people)
    if residents:
        (first, many), known = residents, len(population.residents)
        if first + many > known:
            raise ValueError(f"The corpus has {known} residents. Lower `residents`.")
        population = replace(population, residents=population.residents[first : first + many])
    facts = [_fact(population, number, locality) for number in range(offset, offset + count)]
    save_records(facts, ctx.output)
    ctx.log({"records": len(facts)})
    ctx.log_samples(
        {"question": x.question, "answer": x.answer, "context": x.context} for x in facts
    )


def _fact(population: Population, number: int, locality: int) -> Record:
    """One attribute of a newcomer. Its locality items ask the same of some residents."""
    random, person = Random(f"fact {number}"), population.newcomers[number]
    stated = random.choice(ASKED)
    question, *others = sorted(wordings(person, stated), key=lambda _: random.random())
    context = write_biography(person, random, [stated])
    asked = random.sample(population.residents, min(locality, len(population.residents)))
    probes = (ask(resident, stated, random) for resident in asked)
    return Record(
        question,
        getattr(person, stated),
        subject=person.name,
        context=context,
        paraphrases=tuple(others),
        locality=tuple(Probe(text, (answer,)) for text, answer in probes),
    )
