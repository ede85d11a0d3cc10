"""What is distilled: examples in tokens, the teacher's targets for them, and each step's batch.

Training changes none of this, so it is computed once, and the trials of a sweep share it.
"""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import islice

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from retentia.components.cortex.settings import CortexSettings
from retentia.components.data.examples import Example, encode_example
from retentia.components.models.chat import Chat, encode_prompt
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.memory import fitting, sized
from retentia.components.models.packing import Pack, shared_length
from retentia.components.training.tensor_cache import TensorCache

_PACK_TOKENS = 768
_LOGIT_ROWS = 256  # the teacher's logits are held for this many tokens at a time
_NEVER = -1e4  # the log of a probability that rounds to 0


@dataclass(frozen=True)
class Lesson:
    """An example in tokens. Both sequences lack the answer's last token, which nothing reads."""

    student: tuple[int, ...]
    teacher: tuple[int, ...]
    student_positions: tuple[int, ...]  # where the loss is taken; the answer's come last
    teacher_positions: tuple[int, ...]
    record: int | None = None
    kind: str = "fact"
    given: tuple[int, ...] = ()  # the answer, or its end, where its own tokens are the target

    @property
    def answer_positions(self) -> range:
        """Those of the student's that predict the answer: the last run of loss positions."""
        start = stop = self.student_positions[-1] + 1
        while start - 1 in self.student_positions:
            start -= 1
        return range(start, stop)


def align(
    tokenizer: PreTrainedTokenizerBase,
    example: Example,
    *,
    question: bool,
    answer_tokens: int | None = None,
    end: int | None = None,
) -> Lesson:
    """The positions that predict the answer's tokens, and with `question` the question's too.

    Where the answer closes with the token `end`, that token is its own target.
    """
    student, teacher, answer = encode_example(tokenizer, example)
    answer = answer[:answer_tokens]
    if not answer:
        raise ValueError(f"The rehearsal's answer to '{example.student.user}' is empty.")
    pairs = [(len(student) - 1 + i, len(teacher) - 1 + i) for i in range(len(answer))]
    if question:
        blank = encode_prompt(
            tokenizer, Chat(example.student.messages[:-1]).then("", example.student.lead)
        )
        pairs = _question_pairs(student, teacher, shared_length(blank, student)) + pairs
    return Lesson(
        student=(*student, *answer[:-1]),
        teacher=(*teacher, *answer[:-1]),
        student_positions=tuple(position for position, _ in pairs),
        teacher_positions=tuple(position for _, position in pairs),
        record=example.record,
        kind="generic" if example.record is None else example.kind,
        given=tuple(answer if example.given else [x for x in answer[-1:] if x == end]),
    )


def _question_pairs(student: list[int], teacher: list[int], start: int) -> list[tuple[int, int]]:
    """The longest run of the student's prompt, from `start` on, that the teacher reads too."""
    # Backwards, to find the last such run: the context may quote the question.
    matcher = SequenceMatcher(None, student[start:][::-1], teacher[::-1], autojunk=False)
    student_back, teacher_back, size = matcher.find_longest_match()
    first, second = len(student) - student_back - size, len(teacher) - teacher_back - size
    return [(first + i, second + i) for i in range(size - 1)]  # each predicts a shared token


_Taught = tuple[Tensor, Tensor, Tensor | None]  # a target's indices, logprobs and states


@dataclass(frozen=True)
class Target:
    """For a lesson with N loss positions. Kept on the CPU, as there may be very many."""

    lesson: Lesson
    indices: Tensor  # [N, K], the teacher's top tokens
    logprobs: Tensor  # [N, K], at the temperature
    states: Tensor | None  # [N, layers, d], the teacher's, from the first written layer up
    entry: Tensor | None  # [length, d], the student's stream before the first written layer


def pack_limit(settings: CortexSettings, device: torch.device) -> int:
    """A CPU gains from activations that fit its cache; a GPU needs long packs to be busy."""
    return settings.pack_tokens or (_PACK_TOKENS if device.type == "cpu" else 4096)


@torch.no_grad()
def compute_targets(
    decoder: PackedDecoder,
    lessons: Sequence[Lesson],
    settings: CortexSettings,
    progress: Callable[[int, int], None] = lambda done, total: None,
    known: Mapping[tuple[int, ...], Tensor] | None = None,
) -> dict[Lesson, Target]:
    """One pass of the teacher, and one of the student through the layers below the writes.

    `known` holds streams before the first written layer, which spare those below.
    """
    first = settings.written_layers(decoder.depth).start
    taught: dict[Lesson, _Taught] = {}
    entries: dict[tuple[int, ...], Tensor] = {}
    if not _matches_states(settings):  # then a given answer needs no teacher
        vocabulary = decoder.layout.head.out_features
        given = (x for x in lessons if len(x.given) == len(x.student_positions))
        taught = {x: _given(x.given, vocabulary, settings.top_k) for x in given}

    def teach_the_rest() -> None:
        asked = [lesson for lesson in lessons if lesson not in taught]
        limit = settings.pack_tokens or sized(_PACK_TOKENS)
        for pack in decoder.packs([lesson.teacher for lesson in asked], limit):
            progress(len(taught), len(lessons))
            members = [asked[member] for member in pack.members]
            below = [known[x.teacher] for x in members if known and x.teacher in known]
            hidden = pack.spread(below) if len(below) == len(members) else None
            entry, outputs = _teach(decoder, pack, members, first, hidden, settings)
            for lesson, nodes, output in zip(members, pack.nodes, outputs, strict=True):
                taught[lesson] = output
                if first and lesson.student == lesson.teacher:
                    entries[lesson.student] = entry[nodes]

    fitting(decoder.model, teach_the_rest)
    entries |= {x.student: known[x.student] for x in lessons if known and x.student in known}
    students = [lesson.student for lesson in lessons if lesson.student not in entries]
    entries |= compute_entries(decoder, students, settings)
    progress(len(lessons), len(lessons))
    return {x: Target(x, *output, entries.get(x.student)) for x, output in taught.items()}


def cached_targets(
    cache: TensorCache,
    decoder: PackedDecoder,
    lessons: Sequence[Lesson],
    settings: CortexSettings,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> dict[Lesson, Target]:
    """`compute_targets`, once for all trials that have these lessons."""
    # The key's settings are all that the teacher is given, so it can depend on no other.
    teaching = CortexSettings(
        layers=f"{settings.written_layers(decoder.depth).start}:",
        temperature=settings.temperature,
        top_k=settings.top_k,
        renormalise=settings.renormalise,
        alpha=float(_matches_states(settings)),
        pack_tokens=settings.pack_tokens,
    )

    def compute() -> dict[str, Tensor]:
        targets = compute_targets(decoder, lessons, teaching, progress)
        return {
            f"{i}.{name}": value
            for i, lesson in enumerate(lessons)
            for name, value in vars(targets[lesson]).items()
            if isinstance(value, Tensor)
        }

    found = cache.get(compute, "targets", teaching, lessons) if lessons else {}
    return {
        lesson: Target(
            lesson,
            indices=found[f"{i}.indices"],
            logprobs=found[f"{i}.logprobs"],
            states=found.get(f"{i}.states"),
            entry=found.get(f"{i}.entry"),
        )
        for i, lesson in enumerate(lessons)
    }


@torch.no_grad()
def compute_entries(
    decoder: PackedDecoder, sequences: Sequence[tuple[int, ...]], settings: CortexSettings
) -> dict[tuple[int, ...], Tensor]:
    """Each sequence's stream before the first written layer; none if that is the model's first."""
    first, entries = settings.written_layers(decoder.depth).start, {}

    def read() -> None:
        for pack in decoder.packs(sequences, settings.pack_tokens or sized(_PACK_TOKENS)):
            entry = next(islice(decoder.states(pack), first, None)).cpu()
            for member, nodes in zip(pack.members, pack.nodes, strict=True):
                entries[sequences[member]] = entry[nodes]

    if first and sequences:
        fitting(decoder.model, read)
    return entries


def _teach(
    decoder: PackedDecoder,
    pack: Pack,
    lessons: list[Lesson],
    first: int,
    hidden: Tensor | None,
    settings: CortexSettings,
) -> tuple[Tensor, list[_Taught]]:
    """The pack's stream before layer `first`, and each lesson's top tokens and states."""
    pairs = zip(lessons, pack.nodes, strict=True)
    wanted = torch.cat([nodes[list(lesson.teacher_positions)] for lesson, nodes in pairs])
    rows, row_of = wanted.to(decoder.device).unique(return_inverse=True)
    start, hidden = (0, None) if hidden is None else (first, hidden.to(decoder.device))
    streams = islice(
        decoder.states(pack, start=start, hidden=hidden, rows=rows), first - start, None
    )
    entry = next(streams).cpu()
    states = torch.stack([stream[rows] for stream in streams], dim=1)  # [rows, layers, d]

    tops = [_top(decoder, last, settings) for last in states[:, -1].split(_LOGIT_ROWS)]
    sizes = [len(lesson.teacher_positions) for lesson in lessons]
    indices, logprobs = (torch.cat(x)[row_of].cpu().split(sizes) for x in zip(*tops, strict=True))
    for lesson, its_indices, its_logprobs in zip(lessons, indices, logprobs, strict=True):
        if lesson.given:
            _make_certain(its_indices, its_logprobs, lesson.given)
    kept = states[row_of].cpu().split(sizes) if _matches_states(settings) else [None] * len(lessons)
    return entry, list(zip(indices, logprobs, kept, strict=True))


def _matches_states(settings: CortexSettings) -> bool:
    return bool(settings.alpha) or settings.fit != "gradient"


def _given(answer: tuple[int, ...], vocabulary: int, top_k: int) -> _Taught:
    """All the mass on each of the answer's tokens. Any others make up the K."""
    indices = (torch.tensor(answer)[:, None] + torch.arange(min(top_k, vocabulary))) % vocabulary
    logprobs = torch.full(indices.shape, _NEVER)
    logprobs[:, 0] = 0
    return indices, logprobs, None


def _top(decoder: PackedDecoder, states: Tensor, settings: CortexSettings) -> tuple[Tensor, Tensor]:
    logprobs = decoder.logits(states).div_(settings.temperature).log_softmax(dim=-1)
    top = logprobs.topk(min(settings.top_k, logprobs.shape[-1]))
    return top.indices, top.values.log_softmax(dim=-1) if settings.renormalise else top.values


def _make_certain(indices: Tensor, logprobs: Tensor, answer: tuple[int, ...]) -> None:
    """Put all the mass of the last rows on the answer's own tokens."""
    indices, logprobs = indices[-len(answer) :], logprobs[-len(answer) :]
    tokens = torch.tensor(answer)
    absent = (indices != tokens[:, None]).all(dim=1)
    indices[absent, -1] = tokens[absent]
    logprobs.copy_(torch.where(indices == tokens[:, None], 0.0, _NEVER))


class Batches(Sequence[list[Lesson]]):
    """Each step draws a set number of fact, nearby, generic and replayed lessons.

    Records take turns, so a fact with few lessons is drawn as often as one with many. Within a
    record, every lesson is drawn once before any is drawn again. Under `epochs`, each epoch deals
    all lessons into batches instead, whatever their kind.
    """

    def __init__(self, lessons: Sequence[Lesson], settings: CortexSettings) -> None:
        self._seed, self._batch = settings.seed, settings.epochs and settings.epoch_batch
        self._sizes = {
            "fact": settings.fact_batch,
            "nearby": settings.nearby_batch,
            "generic": settings.generic_batch,
            "replay": settings.replay_batch,
        }
        groups: dict[str, dict[int | None, list[Lesson]]] = {
            kind: defaultdict(list) for kind in self._sizes
        }
        for lesson in lessons:
            if lesson.kind not in groups:
                raise ValueError(
                    f"The rehearsal has an example of kind '{lesson.kind}'. "
                    f"The kinds are {', '.join(groups)}."
                )
            groups[lesson.kind][lesson.record].append(lesson)
        self._groups = {kind: list(records.values()) for kind, records in groups.items()}
        self._pool = [lesson for lesson in lessons if self._sizes[lesson.kind]]
        self._epoch = math.ceil(len(self._pool) / settings.epoch_batch)  # its steps
        records = len(self._groups["fact"])
        self._steps = self._epoch * (settings.epochs or 0) or settings.steps_for(records)

    def __len__(self) -> int:
        return self._steps

    def drawn(self) -> dict[Lesson, None]:
        """The lessons that some step draws. No other needs a target."""
        return dict.fromkeys(lesson for batch in self for lesson in batch)

    def __getitem__(self, step: int) -> list[Lesson]:  # type: ignore[override]
        if not 0 <= step < self._steps:
            raise IndexError(step)
        if self._batch:
            epoch, place = divmod(step, self._epoch)
            order = _shuffled(len(self._pool), f"{self._seed} {epoch}")
            return [self._pool[i] for i in order[place * self._batch : (place + 1) * self._batch]]
        batch = []
        for kind, records in self._groups.items():
            size = min(self._sizes[kind], sum(map(len, records)))
            for draw in range(step * size, (step + 1) * size):
                visit, turn = divmod(draw, len(records))
                record = _shuffled(len(records), f"{self._seed} {kind} {visit}")[turn]
                epoch, place = divmod(visit, len(records[record]))
                order = _shuffled(len(records[record]), f"{self._seed} {kind} {record} {epoch}")
                batch.append(records[record][order[place]])
        return batch


@lru_cache(maxsize=64)
def _shuffled(count: int, seed: str) -> tuple[int, ...]:
    return tuple(random.Random(seed).sample(range(count), count))
