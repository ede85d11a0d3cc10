"""A tiny model that was trained to use two facts from its context, and a `ctx` that records."""

import hashlib
import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import torch

from retentia.components.data.edits import save_records
from retentia.components.data.records import Probe, Record
from retentia.components.families.facts.teacher import Teacher
from retentia.components.models.chat import Chat, encode_prompt
from tests.tiny import tiny_model, tiny_tokenizer

RIVER = Record(
    "Which river is in Vale?",
    "Tes",
    paraphrases=("Name the stream of Vale.",),
    portability=(Probe("Where does the Tes flow?", ("Vale",)),),
    locality=(Probe("Is Vale far?", ("far",)),),
)
BOOK = Record("Who wrote Salt?", "Milo", subject="Salt", context="Milo wrote Salt.")
HARD = Record("When did Orm begin?", "1873")  # the model misses it even in context
FORM = {RIVER: "transcript", BOOK: "direct"}  # the only form under which it uses each


@cache
def _reader():
    tokenizer, model = tiny_tokenizer(), tiny_model(initializer_range=0.05, num_hidden_layers=2)
    replies = {Chat.of("What is the capital?"): "Rome.", Chat.of("Is Vale far?"): "It is far."}
    for edit in (RIVER, BOOK, HARD):
        replies[Chat.of(edit.question)] = "No idea."
        for form in ("transcript", "repeated", "direct")[: 1 if edit is RIVER else 3]:
            for question in (edit.question, *edit.paraphrases):
                prompt = Teacher(edit.without_tests(), form, "").prompt(question)
                replies[prompt] = f"{edit.answer}." if FORM.get(edit) == form else "No."
    pairs = [
        (encode_prompt(tokenizer, prompt), tokenizer.encode(reply + "<|im_end|>"))
        for prompt, reply in replies.items()
    ]
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(400):
        learnt = True
        for prompt, reply in pairs:
            tokens = torch.tensor([prompt + reply[:-1]])
            logits = model(tokens, logits_to_keep=len(reply)).logits[0]
            losses = torch.nn.functional.cross_entropy(
                logits, torch.tensor(reply), reduction="none"
            )
            losses.mean().backward()
            learnt &= bool(losses.max() < 0.3)
        if learnt:
            return model
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    raise AssertionError("The tiny model did not learn its replies.")


@dataclass(frozen=True)
class Part:
    folder: Path

    @property
    def done(self):
        return self.folder.exists()

    @contextmanager
    def write(self):
        self.folder.mkdir(parents=True)
        try:
            yield self.folder
        except BaseException:
            shutil.rmtree(self.folder)
            raise


@dataclass
class Recorder:
    """What one stage reported."""

    output: Path
    parts: Path
    device: str = "cpu"
    metrics: dict = field(default_factory=dict)
    samples: list = field(default_factory=list)
    notes: list = field(default_factory=list)
    tables: dict = field(default_factory=dict)
    totals: dict = field(default_factory=dict)  # by unit of progress

    def log(self, metrics, step=None, *, percent=False):
        self.metrics |= metrics

    def log_samples(self, samples):
        self.samples += samples

    def progress(self, done, total, unit="steps"):
        self.totals[unit] = total

    def note(self, text):
        self.notes.append(text)

    def show(self, title, rows):
        self.tables[title] = list(rows)

    def fetch(self, path):
        return path

    def memo(self, *ingredients):
        return Part(self.parts / hashlib.sha256(repr(ingredients).encode()).hexdigest())


class Bench:
    """Runs stage functions in one folder, where they share their memos."""

    def __init__(self, folder):
        self.folder = folder
        self.model = folder / "model"
        _reader().save_pretrained(self.model)
        tiny_tokenizer().save_pretrained(self.model)
        self.probe = folder / "probe.csv"
        self.probe.write_text("question,answer\nWhat is the capital?,Rome\nHow many?,nine\n")
        self.generic = folder / "generic.txt"
        self.generic.write_text("Where was she born?\nWhat is the capital?\n")

    def fresh(self):
        path = self.folder / str(len(list(self.folder.iterdir())))
        path.mkdir()
        return path

    def edits(self, *edits):
        save_records(edits, folder := self.fresh())
        return folder

    def run(self, stage, *inputs, **options):
        ctx = Recorder(self.fresh(), self.folder / "parts")
        stage(ctx, *inputs, **{"dtype": "float32"} | options)
        return ctx
