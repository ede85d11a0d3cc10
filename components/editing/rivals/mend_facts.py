"""Invented facts, for a hypernetwork that is given no training records."""

import random

from retentia.components.data.records import Probe, Record

_SYLLABLES = (
    "al bra cor dun el fen gar hol is jor kel lum mar nov or pel quin ros sel tor ul ven wes"
)
_ANSWERS = {
    "city": "Lisbon,Oslo,Cairo,Denver,Kyoto,Buenos Aires,Naples,Glasgow,Nairobi,New Orleans,Perth,"
    "Krakow,Mumbai,Montreal,Lyon,San Diego,Hamburg,Seville,Istanbul,Cape Town,Boston,Vienna",
    "country": "Peru,Finland,Kenya,Japan,Canada,New Zealand,Portugal,India,Hungary,Chile,Egypt,"
    "South Korea,Ireland,Mexico,Norway,Vietnam,Greece,the United States,Brazil,Poland,France",
    "language": "Danish,Spanish,Tamil,Russian,Arabic,Welsh,Italian,Swahili,Dutch,Latin,Czech",
    "work": "architect,nurse,opera singer,geologist,judge,film director,pilot,poet,chemist,baker,"
    "civil engineer,diplomat,painter,football coach,historian,journalist,sculptor,politician",
    "material": "copper,oak,granite,stainless steel,wool,glass,marble,clay,silver,bamboo,leather",
}
# The kind of answer, then wordings of one question.
_RELATIONS = (
    ("city", "Where was {} born?", "What is the birthplace of {}?", "In which city was {} born?"),
    ("city", "Where is {} based?", "Which city has the headquarters of {}?"),
    ("country", "Which country is {} in?", "In what country can {} be found?"),
    ("country", "What country does {} come from?", "What is the country of origin of {}?"),
    ("language", "What language does {} speak?", "What is the native language of {}?"),
    ("work", "What is the occupation of {}?", "What does {} do for a living?"),
    ("material", "What is {} made of?", "Which material was used for {}?"),
    ("year", "When was {} founded?", "In what year was {} established?"),
    ("year", "In which year did {} die?", "What was the year of {}'s death?"),
    ("person", "Who wrote {}?", "Who is the author of {}?", "{} was written by whom?"),
    ("person", "Who is the father of {}?", "What is the name of {}'s father?"),
    ("person", "Who designed {}?", "Which person was the designer of {}?"),
    ("name", "Which river flows through {}?", "What is the name of the river in {}?"),
    ("name", "Which company makes {}?", "What is the manufacturer of {}?"),
    ("name", "What is {} named after?", "Where does the name of {} come from?"),
)
_GIVEN_NAMES = "Anna,David,Maria,James,Olga,Henry,Sofia,Ahmed,Laura,Peter,Mei,Carlos,Ruth,Victor"


def invented_edits(count: int, seed: int) -> list[Record]:
    """Each has a paraphrase, and another question about its subject for locality."""
    draws = random.Random(seed)

    def name() -> str:
        return "".join(draws.sample(_SYLLABLES.split(), draws.randint(2, 3))).capitalize()

    def answer(kind: str) -> str:
        if kind in _ANSWERS:
            return draws.choice(_ANSWERS[kind].split(","))
        if kind == "person":
            return f"{draws.choice(_GIVEN_NAMES.split(','))} {name()}"
        return str(draws.randint(1500, 2020)) if kind == "year" else name()

    edits = []
    for _ in range(count):
        subject, (kind, *wordings) = f"{name()} {name()}", draws.choice(_RELATIONS)
        question, paraphrase = (x.format(subject) for x in draws.sample(wordings, 2))
        other = draws.choice([relation for relation in _RELATIONS if relation[0] != kind])
        probe = Probe(other[1].format(subject), (answer(other[0]),))
        edits.append(
            Record(
                question,
                answer(kind),
                subject=subject,
                paraphrases=(paraphrase,),
                locality=(probe,),
            )
        )
    return edits
