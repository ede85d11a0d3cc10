"""The corpus and the facts of the spec `lifelong`."""

import re
from pathlib import Path
from random import Random

import pytest

from retentia.components.corpus.biographies import wordings
from retentia.components.corpus.population import ASKED, NEWCOMERS, Population
from retentia.components.data.edits import load_edits
from retentia.components.data.questions import read_questions
from retentia.components.data.records import Record
from retentia.components.families.facts.teacher import FORMS
from retentia.components.models.chat import render_prompt
from retentia.orchestration import shipped_file
from retentia.orchestration.spec.document import Document
from retentia.orchestration.spec.files import shipped_specs
from retentia.pipelines.data.biographies import biographies
from retentia.pipelines.data.newcomers import newcomers
from tests.pipelines.lessons import Recorder
from tests.tiny import tiny_tokenizer


@pytest.mark.parametrize("seed", range(3))
def test_the_text_teaches_the_residents_and_names_no_newcomer(seed):
    population = Population.draw(Random(seed).randint(1, 30), seed)
    documents = list(population.documents(200_000, seed))
    assert set(re.findall(r"\w+", " ".join(documents))).isdisjoint(
        person.name for person in population.newcomers
    )
    for person in population.residents:
        about = [text for text in documents if re.search(rf"\b{person.name}\b", text)]
        answers = {text.rpartition("Answer: ")[2] for text in about}
        assert answers == {getattr(person, attribute) for attribute in ASKED}


def test_a_reading_is_laid_out_as_the_teachers_prompt():
    tokenizer = tiny_tokenizer()
    tokenizer.chat_template = None
    reading = next(x for x in Population.draw(2, 0).documents(10_000, 0) if "\n\n" in x)
    passage, question, answer, _, again, _ = (x.partition(": ")[2] for x in reading.split("\n"))
    prompt = FORMS["direct"](Record(question, answer, context=passage), again)
    assert re.fullmatch(re.escape(render_prompt(tokenizer, prompt)) + r" \w+", reading)


def test_a_fact_depends_on_its_number_alone_and_its_context_holds_the_answer(tmp_path):
    def run(stage, *inputs, **options):
        ctx = Recorder(tmp_path / str(len(list(tmp_path.iterdir()))), tmp_path)
        ctx.output.mkdir()
        stage(ctx, *inputs, **options)
        return ctx.output

    corpus = run(biographies, size=10_000, vocabulary=300)
    facts = load_edits(run(newcomers, corpus, count=30))
    assert load_edits(run(newcomers, corpus, count=5, offset=25)) == facts[25:]
    assert len({fact.subject for fact in facts}) == 30
    assert all(
        fact.answer in fact.context and fact.question not in fact.paraphrases for fact in facts
    )
    with pytest.raises(ValueError, match="holds no people"):
        run(newcomers, tmp_path)
    assert len(Population.load(corpus).newcomers) == NEWCOMERS


@pytest.mark.parametrize("phase", ["development", "test"])
def test_lifelong_rehearses_the_residents_that_rr_leaves_out(phase, tmp_path):
    given = Document.read(shipped_specs()["lifelong"]).data["vars"]
    assert (given["test"]["residents"], given["development"]["residents"]) == ([0, 8], [8, 8])
    first, _ = residents = given[phase]["residents"]
    population = Population.draw(16, 0)
    population.save(tmp_path)
    newcomers(Recorder(tmp_path, tmp_path), tmp_path, count=40, residents=residents)
    asked = {probe.question for fact in load_edits(tmp_path) for probe in fact.locality}
    scored, kept = (
        {text for person in half for attribute in ASKED for text in wordings(person, attribute)}
        for half in (population.residents[first:][:8], population.residents[8 - first :][:8])
    )
    assert set(read_questions(shipped_file(Path(given[phase]["generic"]).name))) == kept
    assert asked <= scored and len(asked) > len(scored) / 2
    with pytest.raises(ValueError, match="has 16 residents"):
        newcomers(Recorder(tmp_path, tmp_path), tmp_path, residents=(9, 8))
