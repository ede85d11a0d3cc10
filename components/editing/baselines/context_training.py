"""Test-time training: next-token prediction on the context itself, in a LoRA adapter."""

from retentia.components.data.records import Record
from retentia.components.editing.baselines.context_training_settings import ContextTrainingSettings
from retentia.components.editing.baselines.lora_training import NextTokenEditor
from retentia.components.editing.baselines.reading import Text, answered
from retentia.components.models.chat import Chat, encode_prompt
from retentia.components.models.packing import shared_length


class ContextTraining(NextTokenEditor[ContextTrainingSettings]):
    """The loss covers all of the context: the passage, the question and the answer."""

    takes_materials = True

    def texts(self, fact: Record) -> list[Text]:
        if fact.kind != "fact":
            return [self._plain(f"{fact.context}\n")]
        if self.settings.form == "plain":
            passage = f"{fact.context}\n" if fact.context else ""
            return [self._plain(f"{passage}Question: {fact.question}\nAnswer: {fact.answer}\n")]
        tokenizer = self.bench.tokenizer
        turns = answered(tokenizer, fact.question, fact.answer)
        # What precedes the question, such as the system prompt, is no part of the context.
        start = max(1, shared_length(encode_prompt(tokenizer, Chat.of("")), turns.prompt))
        chat = Text(turns.prompt[:start], [*turns.prompt[start:], *turns.reply])
        return [self._plain(f"{fact.context}\n"), chat] if fact.context else [chat]

    def _plain(self, text: str) -> Text:
        tokens = self.bench.tokenizer.encode(text)
        return Text(tokens[:1], tokens[1:])
