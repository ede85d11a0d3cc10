"""LoRA-CE: supervised fine-tuning of a LoRA adapter (arXiv 2106.09685) on the given answer."""

from retentia.components.data.records import Record
from retentia.components.editing.baselines.lora_settings import LoraSettings
from retentia.components.editing.baselines.lora_training import NextTokenEditor
from retentia.components.editing.baselines.reading import Text, answered


class LoraCe(NextTokenEditor[LoraSettings]):
    """The loss covers the answer and the end of the turn. A passage is not read."""

    def texts(self, fact: Record) -> list[Text]:
        return [answered(self.bench.tokenizer, fact.question, fact.answer)]
