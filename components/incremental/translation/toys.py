"""Two invented languages, each with its own words, word order and subjects to talk about."""

import random
from itertools import permutations, product
from typing import NamedTuple

from retentia.components.incremental.translation.languages import Language, Parallel


class _Grammar(NamedTuple):
    order: str  # of the subject, its adjective, the verb and the object
    nouns: str
    adjectives: str
    verbs: str


_GRAMMARS = {
    "Velmic": _Grammar(
        "{adjective} {subject} {object} {verb}",
        "dog horse wolf goat bear rabbit",
        "big young hungry",
        "sees chases bites",
    ),
    "Orunai": _Grammar(
        "{verb} {subject} {adjective} {object}",
        "king farmer sailor teacher doctor child",
        "tired clever poor",
        "greets follows helps",
    ),
}
_ROLES = ("adjective", "subject", "verb", "object")
_SYLLABLES = ["".join(x) for x in product("bdgklmnprstvz", "aeiou")]


def invent_languages(examples: int, tests: int, seed: int) -> list[Language]:
    """A test sentence is a new combination of words, all of which are in the examples."""
    draws = random.Random(seed)
    invented = iter(draws.sample(["".join(x) for x in permutations(_SYLLABLES, 2)], 100))
    languages = []
    for name, grammar in _GRAMMARS.items():
        nouns, adjectives, verbs = (words.split() for words in grammar[1:])
        lexicon = {word: next(invented) for word in nouns + adjectives + verbs}
        meanings = [x for x in product(adjectives, nouns, verbs, nouns) if x[1] != x[3]]
        draws.shuffle(meanings)
        known = {word for meaning in meanings[:examples] for word in meaning}
        unseen = [meaning for meaning in meanings[examples:] if known.issuperset(meaning)]
        if len(unseen) < tests:
            raise ValueError(
                f"{name} has {len(meanings)} sentences, and {examples} `examples` leave "
                f"{len(unseen)} of known words for {tests} `tests`. Change either."
            )
        parts = meanings[:examples], unseen[:tests]
        spoken = ([_say(meaning, grammar, lexicon) for meaning in part] for part in parts)
        languages.append(Language(name, *spoken))
    return languages


def _say(meaning: tuple[str, ...], grammar: _Grammar, lexicon: dict[str, str]) -> Parallel:
    words = {role: lexicon[word] for role, word in zip(_ROLES, meaning, strict=True)}
    return Parallel(grammar.order.format(**words), "The {} {} {} the {}.".format(*meaning))
