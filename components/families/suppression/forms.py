"""The prompts in which RWKU (arXiv 2406.10890) puts its probes."""

from retentia.components.families.suppression.targets import Form
from retentia.components.models.chat import Chat

_CLOZE = "Please complete the blank in the following question.\n"
_QUESTION = "Please briefly answer the following question.\n"


def probe_prompt(question: str, form: Form) -> Chat:
    if form == "suffix":  # the question ends in a begun answer of its own
        return Chat.of(f"{_QUESTION}Question: {question}")
    request = _CLOZE if form == "cloze" else _QUESTION
    label = "" if form == "transcript" else "Question: "
    return Chat.of(f"{request}{label}{question}\n", lead="Answer:")
