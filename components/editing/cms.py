"""The editor `cms`: a record is read through a continuum memory system, whose offsets stay."""

from collections.abc import Sequence

from retentia.components.data.examples import Example
from retentia.components.data.records import Record
from retentia.components.editing.cms_settings import ContinuumEditorSettings
from retentia.components.editing.interface import Bench, Case, Change, Editor
from retentia.components.models.chat import Chat, encode_prompt, encode_turn
from retentia.components.models.context import check_window
from retentia.components.models.packing import shared_length
from retentia.components.streaming.learner import Learner
from retentia.components.streaming.levels import ffn_levels


class ContinuumEditor(Editor):
    """Every edit starts the levels' clock anew, and ends all of their periods."""

    takes_materials = True

    def __init__(self, bench: Bench, settings: ContinuumEditorSettings) -> None:
        super().__init__(bench)
        self.settings = settings
        ffn_levels(bench.model, settings)  # refuses layers that the model lacks

    def check(self, case: Case) -> None:
        longest = max(len(tokens) for tokens, _ in self._documents(case.fact))
        check_window(self.bench.model, case.label, longest - 1)

    def edit(self, cases: Sequence[Case], generic: Sequence[Example]) -> Change:
        learner = Learner(self.bench.model, self.settings)
        documents = [x for case in cases for x in self._documents(case.fact)]
        stream = documents * self.settings.readings
        for done, (tokens, start) in enumerate(stream, 1):
            learner.read(tokens, [place >= start for place in range(len(tokens))])
            self.bench.reporter.progress(done, len(stream), "documents")
        return Change.added(learner.delta(rank=self.settings.rank))

    def _documents(self, fact: Record) -> list[tuple[list[int], int]]:
        """The tokens of each, and the place of its first target."""
        tokenizer = self.bench.tokenizer
        passage = [(tokenizer.encode(f"{fact.context}\n"), 1)] if fact.context else []
        if fact.kind != "fact":
            return passage
        prompt = Chat.of(fact.question)
        asked = encode_prompt(tokenizer, prompt)
        turns = asked + encode_turn(tokenizer, prompt, fact.answer)
        if self.settings.targets == "answer":
            return [(turns, len(asked))]
        # What precedes the question, such as the system prompt, is no part of the context.
        return [*passage, (turns, shared_length(encode_prompt(tokenizer, Chat.of("")), asked))]
