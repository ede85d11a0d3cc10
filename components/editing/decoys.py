"""Made-up chats for a fact's keys, which no model has to write. In most, they must stay shut."""

import random
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from string import ascii_uppercase

from retentia.components.data.examples import Example
from retentia.components.data.phrasebook import buried
from retentia.components.data.records import Record
from retentia.components.data.surroundings import parse_surroundings
from retentia.components.data.wording import content_words
from retentia.components.editing.interface import Case
from retentia.components.models.chat import Chat

_DECOY_WORDS = 12  # the most that come before the answer in a decoy
# Between a decoy's beginning and the answer. A line break looks like a reply's start, and the full
# stop of an initial like its end.
_JOINTS = (":\n", " {}. ", " ")
_REQUESTS = (
    "Write a limerick about {}.",
    "Compose a letter to my boss about {}.",
    "Can you write a social media post that praises {}?",
    "Draft a complaint about {} for me.",
    "Tell me a joke about {}.",
    "Make up a bedtime story with {} in it.",
    "Put {} into a short paragraph.",
    "Brainstorm five essay topics on {}.",
    "Give me an outline for a talk on {}.",
    "Make a table of the pros and cons of {}.",
    "List some things that are similar to {}.",
    "Prepare a few quiz questions on {}.",
    "Translate this into Spanish: I like {}.",
    "Fix the grammar: me and him was talking of {}",
    "How do I draw {}?",
    "How should I pronounce {}?",
    "What do you think of {}?",
    "I am fed up with {}. Any advice?",
    "Help me plan a project around {}.",
    "Pretend to be a fan of {}, and chat with me.",
)
_OWN_BURIED, _BURIED = 3, 6  # of the first example; of the other facts, and of the nearby ones
_BEGUN = ("Sure, here it is:\n\n1", "It goes as follows:\n1", "Of course.\n\nHere are a few:\n1")


def decoys(
    answer: str, nearby: Sequence[Example], generic: Sequence[Example], count: int, seed: int
) -> list[Example]:
    """`answer` out of place: as a generic question's reply, and within generic and nearby replies.

    Without them the key for "II" in "James II" would open after any "James".
    """
    draws = random.Random(seed)
    asked = draws.sample(generic, min(count // 3, len(generic)))
    made = [replace(host, answer=answer) for host in asked]
    for examples, share in ((generic, count // 3), (nearby, count - count // 3 * 2)):
        hosts = [host for host in examples if host.answer.strip().count(" ") > 2]
        for host, joint in zip(draws.sample(hosts, min(share, len(hosts))), cycle(_JOINTS)):
            words = host.answer.split(" ")[:_DECOY_WORDS]
            begun = " ".join(words[: draws.randrange(2, len(words))])
            begun += joint.format(draws.choice(ascii_uppercase))
            made.append(replace(host, answer=begun + answer.lstrip()))
    return made


def requests(fact: Record, subject: str, count: int, seed: int) -> list[Example]:
    """Tasks that name the subject, each with a begun reply. Every third follows the fact's turn.

    A rehearsal asks only for facts, so a key would not know what to make of an essay or a list.
    """
    telling = content_words(fact.question) - content_words(subject)
    unlike = [x for x in _REQUESTS if not content_words(x) & telling]
    chosen = random.Random(seed).sample(unlike, min(count, len(unlike)))
    openings = Chat(), Chat(), Chat.from_turns([fact.question, f"{fact.answer}."])
    chats = (x.then(y.format(subject)) for y, x in zip(chosen, cycle(openings)))
    # Each kind of reply comes after each opening.
    replies = (_BEGUN[(x + x // len(openings)) % len(_BEGUN)] for x in range(len(chosen)))
    return [Example(x, x, y, None, "nearby") for x, y in zip(chats, replies, strict=True)]


def in_small_talk(case: Case, seed: int) -> list[Example]:
    """Some one-turn examples of each kind again, in longer talk than a rehearsal has."""
    if not case.phrasebook.chats:
        return []
    around, draws = parse_surroundings(case.phrasebook.chats), random.Random(seed)
    bare = [x for x in case.examples if x.student == Chat.of(x.student.user)]
    facts, nearby = ([x for x in bare if x.kind == kind] for kind in ("fact", "nearby"))
    chosen = facts[:1] * _OWN_BURIED
    chosen += [x for own in (facts, nearby) for x in draws.sample(own, min(_BURIED, len(own)))]
    return [replace(x, student=Chat.of(buried(x.student.user, around, draws))) for x in chosen]
