"""Consolidation: from a rehearsal to deltas, under the batch or the single protocol."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import SupportsFloat

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from retentia.components.cortex.distillation import Distillation, collect_delta
from retentia.components.cortex.settings import ConsolidationSettings
from retentia.components.cortex.targets import Batches, Lesson, Target, align, compute_targets
from retentia.components.data.examples import Example
from retentia.components.models.context import window_size
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.delta import Delta
from retentia.components.models.folder import save_tensors
from retentia.components.training.reporting import Reporter
from retentia.components.training.resuming import Checkpoint, section_of
from retentia.components.training.trainer import stage_trainer

_FINISHED = "delta.safetensors"  # a record's, in its section of the checkpoint
_ROUTED = "exposure.safetensors"

Exposed = Callable[[int | None, Mapping[str, Tensor]], None]  # a record (None: all), and its counts


def consolidate_examples(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    examples: Sequence[Example],
    settings: ConsolidationSettings,
    reporter: Reporter,
    exposed: Exposed = lambda record, counts: None,
) -> Iterator[tuple[tuple[int, ...] | None, Delta]]:
    """Each delta with its records (None: all), as `save_edited` takes them.

    The model is frozen and otherwise left as it was. Without an example of a fact there is
    nothing to learn: `batch` then gives an empty delta, and `single` none for that record.
    Before each delta, `exposed` is given its `Exposure.counts`.
    """
    question = settings.loss_on == "question_and_answer"
    lessons = [align(tokenizer, example, question=question) for example in examples]
    return consolidate_lessons(model, lessons, settings, reporter, exposed)


def consolidate_lessons(
    model: PreTrainedModel,
    lessons: Sequence[Lesson],
    settings: ConsolidationSettings,
    reporter: Reporter,
    exposed: Exposed = lambda record, counts: None,
) -> Iterator[tuple[tuple[int, ...] | None, Delta]]:
    """`consolidate_examples` for examples that are in tokens already."""
    decoder = PackedDecoder(model)
    settings.written_layers(decoder.depth)  # refuses a bad range, even with nothing to learn
    decoder.verify()
    check_lengths(model, lessons)
    if settings.protocol == "single":
        yield from _one_by_one(decoder, lessons, settings, reporter, exposed)
    elif any(lesson.kind == "fact" for lesson in lessons):
        batches = Batches(lessons, settings)
        targets = compute_targets(
            decoder,
            drawn(batches),
            settings,
            lambda done, total: reporter.progress(done, total, "targets"),
        )
        delta, counts = _train(decoder, batches, targets, settings, reporter)
        exposed(None, counts)
        yield None, delta
    else:
        yield None, {}


def _one_by_one(
    decoder: PackedDecoder,
    lessons: Sequence[Lesson],
    settings: ConsolidationSettings,
    reporter: Reporter,
    exposed: Exposed,
) -> Iterator[tuple[tuple[int, ...], Delta]]:
    """A separate write for each record, from its own lessons and the generic ones alone."""
    generic = [lesson for lesson in lessons if lesson.record is None]
    own = defaultdict(list)
    for lesson in lessons:
        if lesson.record is not None:
            own[lesson.record].append(lesson)
    records = sorted(record for record in own if any(x.kind == "fact" for x in own[record]))
    if not records:
        return
    shared = compute_targets(decoder, drawn(Batches(generic, settings)), settings)
    for done, record in enumerate(records):
        kept = section_of(reporter)
        if kept is not None and kept.done:
            exposed(record, load_file(kept.folder / _ROUTED))
            yield (record,), load_file(kept.folder / _FINISHED)
            continue
        batches = Batches(own[record] + generic, settings)
        fresh = [lesson for lesson in drawn(batches) if lesson not in shared]
        targets = shared | compute_targets(decoder, fresh, settings)
        stretch = _Stretch(reporter, done * len(batches), len(records) * len(batches), kept)
        try:
            delta, counts = _train(decoder, batches, targets, settings, stretch)
        except FloatingPointError as error:
            raise FloatingPointError(f"Record {record + 1}: {error}") from error
        if kept is not None:
            with kept.write() as folder:
                save_tensors(counts, folder / _ROUTED)
                save_tensors(delta, folder / _FINISHED)
        exposed(record, counts)
        yield (record,), delta


def _train(
    decoder: PackedDecoder,
    batches: Batches,
    targets: Mapping[Lesson, Target],
    settings: ConsolidationSettings,
    reporter: Reporter,
) -> tuple[Delta, dict[str, Tensor]]:
    module = Distillation(decoder, settings, len(batches))
    module.calibrate(targets.values())
    delta = train_writes(module, batches, targets, reporter)
    return delta, {} if settings.fit == "closed_form" else module.exposure.counts()


def train_writes(
    module: Distillation, batches: Batches, targets: Mapping[Lesson, Target], reporter: Reporter
) -> Delta:
    """Take the gradient steps, if the settings ask for any."""
    settings, decoder = module.settings, module.decoder
    if settings.fit == "closed_form":
        return collect_delta(module.writes)
    steps = _Steps(batches, targets)
    # Without a generator of its own, a loader draws a number from the global one.
    loader = DataLoader(steps, batch_size=None, collate_fn=list, generator=torch.Generator())
    with stage_trainer(
        reporter,
        max_steps=len(batches),
        gradient_clip_val=settings.clip or None,
        deterministic=decoder.device.type == "cuda" or None,  # a CPU repeats without the flag
    ) as trainer:
        trainer.fit(module, loader)
    delta = collect_delta(module.writes)
    if not all(tensor.isfinite().all() for tensor in delta.values()):
        raise FloatingPointError(
            "The last step left NaN or infinite weights, so training has diverged. "
            "Lower the learning rate, or use dtype float32."
        )
    return delta


def drawn(batches: Batches) -> list[Lesson]:
    """The lessons that some step uses; the others need no targets."""
    return list(dict.fromkeys(lesson for batch in batches for lesson in batch))


def check_lengths(model: PreTrainedModel, lessons: Sequence[Lesson]) -> None:
    """Refuse a lesson that is longer than the model's window."""
    window = window_size(model)
    for lesson in lessons:
        length = max(len(lesson.student), len(lesson.teacher))
        if window and length > window:
            owner = "A generic" if lesson.record is None else f"Record {lesson.record + 1}: an"
            raise ValueError(
                f"{owner} example has {length} tokens, and the model reads at most {window}. "
                "Shorten its context or question."
            )


@dataclass(frozen=True)
class _Steps(Dataset[list[Target]]):
    batches: Batches
    targets: Mapping[Lesson, Target]

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, step: int) -> list[Target]:
        return [self.targets[lesson] for lesson in self.batches[step]]


@dataclass(frozen=True)
class _Stretch:
    """Reports one of several trainings as a stretch of one curve and one bar."""

    whole: Reporter
    start: int
    total: int
    checkpoint: Checkpoint | None

    @property
    def device(self) -> str:
        return self.whole.device

    def log(self, metrics: Mapping[str, SupportsFloat], step: int | None = None) -> None:
        self.whole.log(metrics, None if step is None else self.start + step)

    def progress(self, done: int, total: int, unit: str = "steps") -> None:
        self.whole.progress(self.start + done, self.total, unit)
