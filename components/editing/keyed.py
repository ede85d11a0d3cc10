"""The editor `keyed`: a new FFN channel for each token of an answer, gated by a fitted key.

It is Retentia's own. It takes its rehearsal, replay store and loss from Cortex, but it looks an
answer up where Cortex trains a write. The fact's subject is tagged, and a key opens where each
token of the answer is due. The keys give G and U, and only D is left to distil.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from torch import Tensor, nn

from retentia.components.cortex.distillation import distil
from retentia.components.cortex.targets import compute_targets
from retentia.components.data.examples import Example, encode_example
from retentia.components.data.matching import holds
from retentia.components.data.records import normalised
from retentia.components.editing.cortex import Cortex
from retentia.components.editing.decoys import in_small_talk
from retentia.components.editing.detector import PAIR
from retentia.components.editing.interface import Bench, Case, Change
from retentia.components.editing.key_examples import (
    KeyExamples,
    fact_examples,
    near_examples,
    spelt_examples,
)
from retentia.components.editing.keyed_settings import KeyedSettings
from retentia.components.editing.keys import (
    KeyedWrite,
    Promoter,
    fit_keys,
    joined,
    scaled,
    side_by_side,
    units,
)
from retentia.components.editing.layer_reader import LayerReader, Writes
from retentia.components.editing.protocols import EditLog
from retentia.components.editing.tags import Tagging, tagged_subject
from retentia.components.models.delta import Delta, merge_delta, merged
from retentia.components.models.ffn import check_shuts
from retentia.components.models.layout import find_layout

_START = 5.0  # how many times as large as the stream D starts
# Writes whose keys overlap each outweigh the last. Without a bound, the stream would overflow.
_LOUDEST = 25
# Earlier, a layer has not yet joined a name's tokens. Later, it blurs them with similar names.
_MARK_DEPTH = 0.4


class Keyed(Cortex):
    takes_materials = False  # keys spell one answer a record
    data_parallel = False  # each worker would draw other openings of the gates
    settings: KeyedSettings

    def __init__(self, bench: Bench, settings: KeyedSettings) -> None:
        layout = find_layout(bench.model)
        ffns, settings = layout.ffns, settings.placed(normalised=layout.ffn_scale is None)
        layer, *more = settings.written_layers(len(ffns))
        if more:
            raise ValueError(
                f"`keyed` has its keys in one layer, and layers '{settings.layers}' selects "
                f"{len(more) + 1}. Give one, such as '-2:-1', or use the editor structural."
            )
        tags = settings.tag_steps and layer and bench.generic
        check_shuts(ffns[layer], "keyed")
        above = layer - (layer > 2)  # the tags' next layer. A shallow model has no room for flags
        tagged = max(filter(layout.attends, range(2, above + 1)), default=above) - 1
        marked = min(int(_MARK_DEPTH * len(ffns)), tagged - 1)
        first = max(marked, min(1, tagged)) if tags else layer  # layer 0 is too early for marks
        super().__init__(bench, replace(settings, layers=f"{first}:{layer + 1}"))
        self._layer, self._ffn = layer, ffns[layer]
        self._promote = Promoter(layout, self.decoder.streams)
        self._reader = LayerReader(bench, self.decoder, self.settings, self.lesson)
        self._tagging = Tagging(self._reader, tagged, self.settings)
        self._encode = lru_cache(maxsize=1024)(partial(encode_example, bench.tokenizer))
        self._flags = tagged + 1 if tagged + 1 < layer else None  # their layer
        # By question, each with what gives its change, to take that back if it is superseded.
        self._taught: dict[str, tuple[Case, Callable[[], Change] | None]] = {}

    def edit(self, cases: Sequence[Case], generic: Sequence[Example]) -> Change:
        """A batch is a sequence in which each fact also knows the later ones about its subject."""
        cases, deltas = [case for case in cases if fact_examples(case)], []
        remembered = self.replay.queries, self._taught
        try:
            with merged(self.bench.model, {}, even=False):  # which puts the weights back
                for case in cases:
                    undo = {**self._undoing(case), **self._quieting(case, cases)}
                    merge_delta(self.bench.model, undo, even=False)
                    new = self._write(case, cases, generic)
                    merge_delta(self.bench.model, new, even=False)
                    self.remember([case], Change(new))
                    deltas += [undo, new]
                    self.bench.reporter.progress(len(deltas) // 2, len(cases), "facts")
        finally:
            self.replay.queries, self._taught = remembered
        return Change.added(joined(deltas), deltas[1] if deltas and deltas[0] else {})

    def remember(self, cases: Sequence[Case], change: Change) -> None:
        super().remember(cases, change)
        again = (change.reread or (lambda: change)) if len(cases) == 1 else None
        own = {
            normalised(x.fact.question): (x, again)
            for x in cases
            if change.delta and fact_examples(x)
        }
        self._taught = self._taught | own

    def _undoing(self, case: Case) -> Delta:
        """The same channels with D negated cancel a superseded write exactly. Its tag stays."""
        return scaled(self._written(case, self._layer), -1)

    def _quieting(self, case: Case, batch: Sequence[Case]) -> Delta:
        """Takes the `reach` from a subject's only fact, when a second one comes."""
        earlier = _about(case, [known for known, _ in self._taught.values()])
        if len(earlier) != 1 or not _others(case, earlier) or earlier[0] in batch:
            return {}
        written = self._written(earlier[0], self._flags)
        if len(written.get(f"{self._flags}.up_proj.channels", ())) < 2 * PAIR:  # a thread alone
            return {}
        flag = {name: x[:, :PAIR] if "down" in name else x[:PAIR] for name, x in written.items()}
        return scaled(flag, 1 / (1 + self.settings.reach) - 1)

    def _written(self, case: Case, layer: int | None) -> Delta:
        """What the last edit of its question added to a layer."""
        _, again = self._taught.get(normalised(case.fact.question), (case, None))
        old = again() if again else Change({})
        return {x: y for x, y in (old.kept or old.delta).items() if x.startswith(f"{layer}.")}

    def _write(self, case: Case, batch: Sequence[Case], generic: Sequence[Example]) -> Delta:
        """Fit the keys, then distil into D. As they stay shut elsewhere, steps need facts alone."""
        settings, reader, layer = self.settings_for([case]), self._reader, self._layer
        case = replace(case, examples=(*case.examples, *in_small_talk(case, settings.seed)))
        facts, replayed = fact_examples(case), self.replay.targets([case.fact])
        # A teacher's likeliest token is the one that it wrote, so it need not be asked again.
        lessons = {x: self.lesson(replace(x, given=x.given or settings.top_k == 1)) for x in facts}
        sequences, kept = (
            [x.student for x in lessons.values()],
            [x.lesson.student for x in replayed],
        )
        reader.begin({x.lesson.student: x.entry for x in replayed if x.entry is not None})
        earlier = _about(case, [known for known, _ in self._taught.values()])
        tags: Writes = {}
        wrong: list[Writes] = []
        if reader.first < layer:
            tags, wrong = self._tagging.writes(
                case, generic, kept, settings.seed, is_tagged=bool(earlier)
            )
        with reader.original_model():  # earlier keys were never shown the teacher's prompts
            entries = reader.load(sequences)
            targets = compute_targets(self.decoder, [*lessons.values()], settings, known=entries)
            usual = reader.read(sequences[:1], layer, {}, sized=True).sizes[-1]
        siblings = _others(case, dict.fromkeys([*earlier, *_about(case, batch)]))
        answer = spelt_examples(case, self._encode)[0].answer
        near = near_examples(case, answer, siblings, generic, self.settings, settings.seed)
        examples = KeyExamples(reader, self._encode, case, lessons, near, generic, kept, wrong)
        flags = self._flagging(case, examples, tags, self._flags if wrong else None)
        found, own = examples.gather(layer, {**tags, **flags(1)}), self.settings
        thresholds = [own.threshold] + [own.later_threshold] * int(found.owners.max())
        inputs, taught, basis = found.inputs, found.taught, reader.generic_basis(layer)
        keys = fit_keys(inputs, found.owners, inputs.new_tensor(thresholds), own.key_ridge, basis)

        # The stream is larger where an earlier key opens too, and D then has to be.
        sizes = taught.sizes.minimum(_LOUDEST * usual)
        unit = units(self._ffn, keys, taught.inputs, found.owners[: len(sizes)], sizes)
        write = KeyedWrite(self._ffn, keys, unit, _START * self._promote(examples.answer))
        louder = flags(1 if siblings else 1 + own.reach)
        writes = {reader.first: _Unwritten(), **tags, **louder, layer: write}
        modules = nn.ModuleDict({str(index): module for index, module in writes.items()})
        spelt = [lessons[example] for example in examples.spelt]
        reporter = self.bench.reporter if len(batch) == 1 else EditLog(self.bench.reporter.device)
        return distil(self.decoder, spelt, settings, reporter, targets, modules)[0]

    def _flagging(
        self, case: Case, examples: KeyExamples, tags: Writes, layer: int | None
    ) -> Callable[[float], Writes]:
        """The fact's flag and thread, by how loud the flag is to be."""
        subject = tagged_subject(case.fact)
        if not (layer and subject):
            return lambda _: {}
        found = examples.gather(layer, tags)
        inputs, asking = found.inputs, found.owners == 0
        named = asking.clone()
        named[[row for row, text in found.ends if holds(text, [subject])]] = True
        flag = self._tagging.flag(case, subject, inputs, named, asking, inputs[found.within])
        thread = self._tagging.thread(case.fact, inputs, found.owners > 0)

        def writes(gain: float) -> Writes:
            gains = {x: y for x, y in ((flag, gain), (thread, 1)) if x}
            return {layer: side_by_side(self.decoder.layout.ffns[layer], gains)} if gains else {}

        return writes


class _Unwritten(nn.Module):
    """Stands in the first layer that is read, where an edit adds nothing to it."""

    def forward(self, ffn: nn.Module, x: Tensor, *routing: Tensor) -> Tensor:
        return ffn(x, *routing)

    def delta(self) -> Delta:
        return {}


def _about(case: Case, cases: Iterable[Case]) -> list[Case]:
    """Those that have its subject."""
    own = (tagged_subject(case.fact) or "").casefold()
    return [x for x in cases if own and (tagged_subject(x.fact) or "").casefold() == own]


def _others(case: Case, cases: Iterable[Case]) -> list[Case]:
    """Those that ask another question."""
    return [x for x in cases if normalised(x.fact.question) != normalised(case.fact.question)]
