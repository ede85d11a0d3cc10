"""A long sentence as pieces that can each stand as a short reply."""

import re
from collections.abc import Callable
from itertools import pairwise, starmap

_CLAUSE, _WEAK = 2, 8  # the cost of a cut before a clause, and before a phrase
_LINKS = "but|which|who|while|whereas|because|although|though|before|after|when|where|so"
# Where a sentence may be cut, and what that costs. The first pattern that fits counts.
_JOINTS = (
    (re.compile(r"; |；|, (?=(?:but|while|whereas) (?:[A-Z]|(?:the|it|he|she|they) ))"), -1),
    (re.compile(r": |：| [–—] "), 1),
    (re.compile(rf", (?=(?:and|{_LINKS}) )"), _CLAUSE),
    (re.compile(r", |，"), 4),
    (re.compile(rf" (?=\(|(?:that|{_LINKS}) )|(?<=\)) "), 5),
    (re.compile(r" (?=(?:to|in|on|at|by|for|from|with|as|during|due) )| (?=and [a-z])"), _WEAK),
    (re.compile(r" |(?<=[^\x00-\u2e7f])"), 16),
)
_STUB = 16  # a piece of fewer letters than this costs as much more as it lacks
_LEADING = re.compile(r"(?i)(?:and|but|while|whereas|although|though) (?=\w)")


def pieces(sentence: str, fits: Callable[[str], bool]) -> list[str]:
    """The sentence, cut between main clauses, and at its weakest joints until every piece fits.

    A short piece that is no clause takes in some of its neighbour, so that it makes sense.
    """
    costs = {0: 0, len(sentence): 0}
    for pattern, cost in reversed(_JOINTS):
        costs |= {x.end(): cost for x in pattern.finditer(sentence) if x.end() < len(sentence)}
    for aside in re.finditer(r"\([^()]*\)", sentence):
        costs |= {x: costs[x] + _WEAK for x in costs if aside.start() < x < aside.end()}

    def text(start: int, end: int) -> str:
        return sentence if end - start == len(sentence) else _alone(sentence[start:end])

    best: dict[int, tuple[int, list[int]]] = {0: (0, [0])}  # by their end: the cheapest cuts so far
    for end in sorted(costs)[1:]:
        options: list[tuple[int, list[int]]] = []
        for start in reversed(best):
            piece = text(start, end)
            if options and not fits(piece):  # one word is a piece, however long it is
                break
            cost = best[start][0] + costs[end] + max(0, _STUB - len(piece))
            options.append((cost, [*best[start][1], end]))
        best[end] = min(options)

    def grown(start: int, end: int) -> str:
        piece = text(start, end)
        joints = sorted(x for x in costs if costs[x] <= _WEAK)
        if not fits(f"{piece} {piece}"):
            return piece
        wider = [text(x, end) for x in joints if x < start and costs[start] > _CLAUSE]
        wider += [text(start, x) for x in reversed(joints) if x > end and costs[end] > _CLAUSE]
        return next(filter(fits, wider), piece)

    return [*filter(None, starmap(grown, pairwise(best[len(sentence)][1])))]


def _alone(piece: str) -> str:
    """With a capital and a full stop, and without what tied it to its neighbours."""
    piece = piece.strip(" ,;:，；：–—")
    if found := _LEADING.match(piece):
        piece = piece[found.end() :]
    if piece.partition(" ")[0].isalpha() and piece.partition(" ")[0].islower():
        piece = piece[0].upper() + piece[1:]
    return piece + "." * bool(re.search(r"[\x30-\u2e7f)](?<![?])$", piece))
