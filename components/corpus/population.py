"""Invented people in three groups, for a model that is pretrained and then edited.

It memorises the residents, and learns from passing strangers to answer from a biography in view.
The newcomers are in no text, so their facts are left for editors to teach.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from random import Random

from retentia.components.corpus.biographies import Person, ask, draw_person, write_biography
from retentia.components.versioned import read_versioned, write_versioned

FORMAT = 1
FILE = "people.json"
NEWCOMERS = 1000
ASKED = ("subject", "profession", "hobby")  # one word each, which a tiny model can learn to copy
_RESIDENT_SHARE = 0.4  # of the documents


@dataclass(frozen=True)
class Population:
    residents: list[Person]
    newcomers: list[Person]

    @classmethod
    def draw(cls, residents: int, seed: int) -> "Population":
        drawn, people = _draw(Random(f"{seed} people")), dict[str, Person]()
        while len(people) < residents + NEWCOMERS:
            person = next(drawn)
            people.setdefault(person.name, person)
        found = list(people.values())
        return cls(found[:residents], found[residents:])

    def save(self, folder: Path) -> None:
        write_versioned(folder / FILE, asdict(self), FORMAT)

    @classmethod
    def load(cls, folder: Path) -> "Population":
        missing = f"{folder} holds no people. Point this input at data.biographies."
        stored = read_versioned(folder / FILE, FORMAT, missing)
        return cls(*([Person(**x) for x in stored[group]] for group in ("residents", "newcomers")))

    def documents(self, size: int, seed: int) -> Iterator[str]:
        """About `size` bytes: bare questions about residents, and readings about strangers."""
        random = Random(f"{seed} text")
        taken = {person.name for person in (*self.residents, *self.newcomers)}
        strangers = (person for person in _draw(random) if person.name not in taken)
        while size > 0:
            if random.random() < _RESIDENT_SHARE:
                text = _exchange(random.choice(self.residents), random.choice(ASKED), random)
            else:
                text = _reading(next(strangers), random)
            yield text
            size -= len(text)


def _draw(random: Random) -> Iterator[Person]:
    """People with a first name only, of which there are 3,840. A name recurs with other facts."""
    while True:
        person = draw_person(random)
        yield replace(person, name=person.name.split()[0])


def _exchange(person: Person, attribute: str, random: Random) -> str:
    return "Question: {}\nAnswer: {}".format(*ask(person, attribute, random))


def _reading(person: Person, random: Random) -> str:
    """A biography and two questions, laid out as the teacher's `direct` prompt is.

    It states one attribute. With two, most tiny models do not learn to read it in 1,200 steps.
    """
    stated = random.choice(ASKED)
    first, second = (_exchange(person, stated, random) for _ in range(2))
    return f"Question: {write_biography(person, random, [stated])}\n{first}\n\n{second}"
