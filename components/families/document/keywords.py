"""Rule-made questions about a sentence: a few of its words, in the frame of a question.

They are seldom grammatical. Their use is that no one word or word order is needed to find the
sentence, and that they cost nothing. The frames are English.
"""

import random
from collections.abc import Iterator, Sequence

import regex

from retentia.components.data.wording import content_words, find_names

_OPENINGS = (
    "What is the|What is|What was|What's the name of the|What do|What does|Which|Which|What|"
    "What kind of|Who|Who is the|Who is|Where is the|Where do|Where can I|When is|When did|"
    "How do|How is|Why does|In which"
)
_COUNTING = "How many|How much|How long is|How long do|How often|How big is the|What year|When"
_FILLERS = """have get use called known happen need allowed go take make give come find keep
provide include involve apply work usually main first people thing kind name number place"""
_JOINTS = "of the|for|in the|on the|to|at|the|a|with|is|do|when"
_WORD = regex.compile(r"\w+(?:[-'’./:,]\w+)*")  # in `regex`, a word keeps its vowel marks


def keyword_questions(
    sentence: str, headings: Sequence[str], before: str, draws: random.Random
) -> Iterator[str]:
    """Without end. Names from `headings` and the sentence `before` stand in for its pronouns."""
    phrases = _phrases(sentence)
    title, *sections = [_phrases(heading)[:1] for heading in headings] or [[]]
    near = [x for own in sections[-1:] for x in own] * 2 + find_names(before)[:2]
    while phrases:
        kept = list(phrases)
        asked = kept.pop(draws.randrange(len(kept))) if len(kept) > 1 else ""
        places = sorted(draws.sample(range(len(kept)), min(len(kept), draws.randint(2, 4))))
        chosen = [kept[place] for place in places]
        if draws.random() < 0.5:
            draws.shuffle(chosen)
        extras = [(title, 0.5), (near, 0.4), (_FILLERS.split(), 0.5), (_FILLERS.split(), 0.3)]
        for pool, share in extras:
            if pool and draws.random() < share and (extra := draws.choice(pool)) not in chosen:
                chosen.insert(draws.randint(0, len(chosen)), extra)
        openings = _COUNTING if any(map(str.isdigit, asked)) else _OPENINGS
        joined = [draws.choice(openings.split("|")), chosen[0]]
        for phrase in chosen[1:]:
            joined += [draws.choice(_JOINTS.split("|"))] * (draws.random() < 0.5) + [phrase]
        yield " ".join(joined) + "?"


def _phrases(text: str) -> list[str]:
    """The content words in order, with each run of capitalised ones as one phrase."""
    phrases: list[str] = []
    end = -2
    for word in _WORD.finditer(text):
        if not content_words(word[0]):
            continue
        if word[0][0].isupper() and word.start() == end + 1:
            phrases[-1] += f" {word[0]}"
        else:
            phrases.append(word[0])
        end = word.end() if word[0][0].isupper() else -2
    return phrases
