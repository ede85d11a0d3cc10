"""The editor `structural`: Cortex (arXiv 2610.20399) with new FFN channels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor, nn

from retentia.components.cortex.consolidation import train_writes
from retentia.components.cortex.distillation import Distillation
from retentia.components.cortex.targets import Batches, Target, compute_targets, pack_limit
from retentia.components.cortex.writes.structural import StructuralWrite
from retentia.components.data.examples import Example, encode_example
from retentia.components.data.records import normalised
from retentia.components.editing.cortex.editor import CortexEditor, counted
from retentia.components.editing.cortex.keyed_write import KeyedWrite, channels
from retentia.components.editing.cortex.keying import (
    Reading,
    answer_keys,
    commonest,
    decoys,
    read_layer,
    recast_prompts,
)
from retentia.components.editing.cortex.keys import Keys, fit_keys
from retentia.components.editing.cortex.structural_settings import StructuralSettings
from retentia.components.editing.interface import Bench, Case, Change
from retentia.components.models.chat import encode_prompt
from retentia.components.models.delta import Delta, merged
from retentia.components.models.ffn import read_matrices, replace_matrices

# Writes whose keys overlap each outweigh the last. Without a bound, the stream would overflow.
_LOUDEST = 100


class Structural(CortexEditor):
    """With trained keys it is `CortexEditor` as it stands. The rest is for fitted keys."""

    recipe: StructuralSettings

    def __init__(self, bench: Bench, settings: StructuralSettings) -> None:
        super().__init__(bench, settings, StructuralWrite)
        self.takes_materials = settings.keys == "trained"  # keys spell one answer a record
        self._written: dict[str, Delta] = {}  # by fact, to take it back if it is superseded
        # No write reaches the written layer's input, so these hold for the whole sequence.
        self._generic: Reading | None = None
        self._ffn = self.decoder.layout.ffns[self.layers[0]]
        self._unwritten = read_matrices(self._ffn) if settings.keys == "fitted" else {}
        if settings.keys == "fitted" and len(self.layers) > 1:
            raise ValueError(
                f"Fitted keys are written into one layer, and layers '{settings.layers}' selects "
                f"{len(self.layers)}. Give one, such as '-2:-1', or add `keys: trained`."
            )

    def original_targets(self) -> dict[Example, Target]:
        return {} if self.recipe.keys == "fitted" else super().original_targets()

    def edit(self, cases: Sequence[Case], generic: Sequence[Example]) -> Change:
        if self.recipe.keys == "trained":
            return super().edit(cases, generic)
        # The same channels with D negated cancel a superseded write exactly.
        old = [self._written.get(normalised(case.fact.question), {}) for case in cases]
        undo = _joined([{x: -t if "down" in x else t for x, t in y.items()} for y in old])
        usable = [case for case in cases if any(x.kind == "fact" for x in case.examples)]
        if not usable:
            return Change({})
        with merged(self.bench.model, undo, even=False):
            new = self._write(usable, generic, self.replay.targets(cases))
        return replace(counted(_joined([undo, new])), kept=new if undo else {})

    def remember(self, cases: Sequence[Case], change: Change) -> None:
        super().remember(cases, change)
        if self.recipe.keys == "fitted" and change.delta and len(cases) == 1:
            self._written[normalised(cases[0].fact.question)] = change.kept or change.delta

    def _write(
        self, cases: Sequence[Case], generic: Sequence[Example], replayed: list[Target]
    ) -> Delta:
        """Fit the keys, then distil into D. As they stay shut elsewhere, steps need facts alone."""
        settings, layer = self.settings_for(cases), self.layers[0]
        facts = [[x for x in case.examples if x.kind == "fact"] for case in cases]
        lessons = {example: self.lesson(example) for own in facts for example in own}
        with self._original_model():  # earlier keys were never shown the teacher's prompts
            targets = compute_targets(self.decoder, list(lessons.values()), settings)
            unwritten = self._read_targets(in_order := [targets[x] for x in lessons.values()])
        taught = self._read_targets(in_order)
        # The stream is larger where an earlier key opens too, and D then has to be.
        sizes = taught.sizes.minimum(_LOUDEST * unwritten.sizes)
        nodes = dict(zip(lessons, taught.nodes, strict=True))
        others = [self._generic_inputs(generic), self._read_targets(replayed).inputs]

        keys, units = [], []
        for case, own in zip(cases, facts, strict=True):
            owners = self._owners(own, nodes, len(taught.inputs))
            keys.append(self._fit(case, own, taught.inputs, owners, others, generic, settings.seed))
            for key, values in enumerate(channels(self._ffn, keys[-1], taught.inputs).T):
                units.append(sizes[owners == key].max() / values[owners == key].mean())
        joined = Keys(*map(torch.cat, zip(*keys, strict=True)))
        write = KeyedWrite(self._ffn, joined, torch.stack(units))
        batches = Batches([lessons[x] for own in facts for x in self._keyed(own)], settings)
        module = Distillation(
            self.decoder, settings, len(batches), nn.ModuleDict({str(layer): write})
        )
        return train_writes(module, batches, targets, self.bench.reporter)

    @contextmanager
    def _original_model(self) -> Iterator[None]:
        written = read_matrices(self._ffn)
        replace_matrices(self._ffn, self._unwritten)
        try:
            yield
        finally:
            replace_matrices(self._ffn, written)

    def _keyed(self, own: list[Example]) -> list[Example]:
        """The examples whose answer is the one that the keys spell."""
        answers = [tuple(encode_example(self.bench.tokenizer, x).answer) for x in own]
        main = commonest(answers)
        return [example for example, answer in zip(own, answers, strict=True) if answer == main]

    def _owners(self, own: list[Example], nodes: dict[Example, Tensor], count: int) -> Tensor:
        """[T]: the key that each token belongs to, or −1."""
        encoded = [encode_example(self.bench.tokenizer, example) for example in own]
        owners = torch.full((count,), -1)
        keys = answer_keys([answer for _, _, answer in encoded])
        for example, (prompt, _, _), its in zip(own, encoded, keys, strict=True):
            owners[nodes[example][len(prompt) - 1 :][: len(its)]] = torch.tensor(its)
        return owners.to(self.decoder.device)

    def _fit(
        self,
        case: Case,
        own: list[Example],
        taught: Tensor,
        owners: Tensor,
        others: list[Tensor],
        generic: Sequence[Example],
        seed: int,
    ) -> Keys:
        recipe = self.recipe
        nearby = [example for example in case.examples if example.kind != "fact"]
        made = decoys(self._keyed(own)[0].answer, nearby, generic, recipe.decoys, seed)
        inputs = torch.cat([taught, self._read(nearby + made).inputs, *others])
        owners = nn.functional.pad(owners, (0, len(inputs) - len(owners)), value=-1)
        thresholds = [recipe.threshold] + [recipe.later_threshold] * int(owners.max())
        return fit_keys(inputs, owners, inputs.new_tensor(thresholds), recipe.key_ridge)

    def _generic_inputs(self, generic: Sequence[Example]) -> Tensor:
        self._generic = self._generic or self._read_generic()
        allowed, pairs = set(generic), zip(self.bench.generic, self._generic.nodes, strict=True)
        rows = [nodes for example, nodes in pairs if example in allowed]
        return self._generic.inputs[torch.cat(rows).unique() if rows else []]

    def _read_generic(self) -> Reading:
        """The nodes of each generic example, then the last one of each of its recasts."""
        generic, tokenizer = self.bench.generic, self.bench.tokenizer
        groups = [recast_prompts(example, self.recipe.generic_recasts) for example in generic]
        reading = self._read(generic, [encode_prompt(tokenizer, x) for y in groups for x in y])
        ends = (nodes[-1:] for nodes in reading.nodes[len(generic) :])
        pairs = zip(reading.nodes, groups, strict=False)
        return replace(reading, nodes=[torch.cat([x, *islice(ends, len(y))]) for x, y in pairs])

    def _read(self, examples: Sequence[Example], prompts: Sequence[Sequence[int]] = ()) -> Reading:
        sequences = [*(self.lesson(example).student for example in examples), *prompts]
        limit = pack_limit(self.settings, self.decoder.device)
        return read_layer(self.decoder, self.layers[0], sequences, limit)

    def _read_targets(self, targets: Sequence[Target]) -> Reading:
        sequences, entries = [x.lesson.student for x in targets], [x.entry for x in targets]
        limit = pack_limit(self.settings, self.decoder.device)
        return read_layer(self.decoder, self.layers[0], sequences, limit, entries)


def _joined(deltas: Sequence[Delta]) -> Delta:
    """The channels of several deltas of one layer, side by side."""
    present = [delta for delta in deltas if delta]
    return {
        name: torch.cat([delta[name] for delta in present], dim=1 if "down" in name else 0)
        for name in (present[0] if present else ())
    }
