"""Passages: the runs of sentences that a rehearsal gives as answers, and their headwords."""

from collections import Counter
from collections.abc import Callable, Sequence

import regex

from retentia.components.data.wording import content_words
from retentia.components.families.document.blocks import count_words
from retentia.components.families.document.splitting import Part

_HEADWORD = regex.compile(r"\b[^\W\d_]{2,20}\b")


def passages(part: Part, limit: int) -> list[tuple[str, ...]]:
    """The part's sentences, in runs of about equal length and of at most `limit` words.

    A run stays within its paragraph. A sentence over the limit is a run by itself.
    """
    runs: list[tuple[str, ...]] = []
    for paragraph in part.paragraphs:
        fewest = len(_packed(paragraph, limit))
        tightest = next(x for x in range(1, limit + 1) if len(_packed(paragraph, x)) == fewest)
        runs += _packed(paragraph, tightest)
    return runs


def with_headwords(answers: Sequence[str], first_token: Callable[[str], int]) -> dict[str, str]:
    """Each answer behind a rare word of its own, so that no two begin with the same token.

    The choice between answers is then made once, where the question ends. An answer that has no
    such word, or that begins with it, stays as it is.
    """
    distinct = list(dict.fromkeys(answers))
    spread = Counter(word for answer in distinct for word in content_words(answer))
    opening = Counter(map(first_token, distinct))
    taken, headed = set(opening), {}
    for answer in distinct:
        headed[answer] = answer
        if opening[first_token(answer)] == 1:
            continue
        found = [x[0].upper() + x[1:] for x in _HEADWORD.findall(answer) if content_words(x)]
        found.sort(key=lambda x: (min(spread[word] for word in content_words(x)), -len(x)))
        if word := next((x for x in found if first_token(f"{x}:") not in taken), None):
            taken.add(first_token(f"{word}:"))
            headed[answer] = f"{word}: {answer}"
    return headed


def _packed(sentences: Sequence[str], limit: int) -> list[tuple[str, ...]]:
    runs: list[tuple[str, ...]] = []
    for sentence in sentences:
        if runs and sum(map(count_words, (*runs[-1], sentence))) <= limit:
            runs[-1] += (sentence,)
        else:
            runs.append((sentence,))
    return runs
