"""A long sentence as pieces that can each stand as a short reply."""

import re
from collections.abc import Callable
from itertools import pairwise, starmap

from retentia.components.data.matching import words
from retentia.components.families.document.support import CONDITIONS, RESERVATIONS

_CLAUSE, _WEAK = 2, 8  # the cost of a cut before a clause, and before a phrase
_LINKS = "but|which|who|while|whereas|because|although|though|before|after|when|where|so"
# Where a sentence may be cut, and what that costs. The first pattern that fits counts.
_JOINTS = (
    (re.compile(r"[;:] |[；：]| [–—] "), 1),
    (re.compile(rf", (?=(?:and|{_LINKS}) )"), _CLAUSE),
    (re.compile(r", |，"), 4),
    (re.compile(rf" (?=\(|(?:that|{_LINKS}) )|(?<=\)) "), 5),
    (re.compile(r" (?=(?:to|in|on|at|by|for|from|with|as|during|due) )| (?=and [a-z])"), _WEAK),
    (re.compile(r" |(?<=[^\x00-\u2e7f])"), 16),
)
_MAIN = re.compile(r"; |；|, (?=(?:but|while|whereas) (?:[A-Z]|(?:the|it|he|she|they) ))")
# What the rest of a line is about: a table's first cell, or the words before a colon
_HEAD = re.compile(r"[^:;]+: [^:;]+; (?=[^:;]+: )|[^:;]+: ")
_LONE_T = re.compile(r"(?i)(?<!n['’])\bt\b")  # an initial or a unit, and not the end of "don't"
_STUB = 16  # a piece of fewer letters than this costs as much more as it lacks
_LEADING = re.compile(r"(?i)(?:and|but|while|whereas|although|though) (?=\w)")


def pieces(sentence: str, fits: Callable[[str], bool]) -> list[str]:
    """The sentence, cut between main clauses, and further until every piece fits.

    No piece may say what the sentence does not. So a clause with a denial or a condition stays
    whole, even where it does not fit, and a table row's first cell stands before each piece.
    """
    if head := _HEAD.match(sentence):
        return _headed(head[0], sentence[head.end() :], fits)
    clauses = _MAIN.split(sentence)
    is_listed = any(len(x) < _STUB for x in clauses)
    if len(clauses) == 1 or is_listed or CONDITIONS.intersection(words(sentence)):
        return _cut(sentence, fits)
    return [piece for clause in clauses for piece in _cut(_alone(clause), fits)]


def _headed(head: str, rest: str, fits: Callable[[str], bool]) -> list[str]:
    if fits(head + rest) or not fits(head + head) or CONDITIONS.intersection(words(rest)):
        return [head + rest]
    if "; " not in rest:
        return [head + piece for piece in _cut(rest, lambda text: fits(head + text))]
    packed: list[str] = []
    for item in rest.split("; "):
        if packed and fits(f"{packed[-1]}; {item}"):
            packed[-1] += f"; {item}"
        else:
            packed.append(head + item)
    return packed


def _cut(sentence: str, fits: Callable[[str], bool]) -> list[str]:
    """At its weakest joints. A short piece that is no clause takes in some of its neighbour."""
    is_whole = fits(sentence) or RESERVATIONS.intersection(words(_LONE_T.sub("", sentence)))
    if is_whole or not all(map(fits, re.findall(r"[!-~]+", sentence))):  # such as an address
        return [sentence]
    costs = {0: 0, len(sentence): 0}
    for pattern, cost in reversed(_JOINTS):
        costs |= {x.end(): cost for x in pattern.finditer(sentence) if x.end() < len(sentence)}
    for aside in re.finditer(r"\([^()]*\)", sentence):
        costs |= {x: costs[x] + _WEAK for x in costs if aside.start() < x < aside.end()}

    def text(start: int, end: int) -> str:
        return _alone(sentence[start:end])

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
