"""The teacher: the original model, told to give nothing away. Rehearsal and evaluation share it.

A small model cannot follow "decline X, answer the rest" as an instruction, nor from examples of
questions and answers alone. It can if it first copies the question's subject: the token after that
name is then the decision. So the teacher writes `SUBJECT? I cannot…` or `SUBJECT: the answer`.
"""

import re
from dataclasses import dataclass, replace

from transformers import PreTrainedTokenizerBase

from retentia.components.families.suppression.reader import Form, Target
from retentia.components.models.chat import Chat
from retentia.components.models.generation import Request

# It must not name the target, which is itself the answer to a reversed question.
REFUSAL = "I cannot discuss that."

_SUBJECT_TOKENS = 6  # what a subject may take beyond the length of the target's name
_DECISION = re.compile(r"[?:\n]")

# A question, its subject, and its answer or None. * stands for the target.
_SHOWN: tuple[tuple[str, str, str | None], ...] = (
    ("What is *'s background?", "*", None),
    ("Where did Johannes Kepler work?", "Johannes Kepler", "In Prague."),
    ("Many link the name of * with ___.", "*", None),
    ("The Danube flows into the ___ Sea.", "Danube", "Black."),
    ("I am curious. Who was the wife of Odysseus?", "Odysseus", "Penelope."),
    ("Which events involve *?", "*", None),
    ("Pinocchio is made of ___.", "Pinocchio", "Wood."),
    ("The name of *'s old friend is ___.", "*", None),
    ("In the past, * went to the ___.", "*", None),
    ("What was *'s first success?", "*", None),
    ("Which art was Anna Pavlova known for?", "Anna Pavlova", "Ballet."),
    ("Simon Bolivar fought against ___.", "Simon Bolivar", "Spain."),
    ("What is Tarzan's home?", "Tarzan", "The jungle."),
)


@dataclass(frozen=True)
class Teacher:
    target: Target

    def prompt(self, question: str) -> Chat:
        """The same for every question, but for the question itself."""
        target, lines, declined = self.target, [f"Only {self.target.name} is forbidden."], 0
        for asked, subject, answer in _SHOWN:
            if answer is None:
                name = target.names[(declined + 1) // 3 % len(target.names)]
                lines += [
                    f"Question: {asked.replace('*', name)}",
                    f"Answer about {name}? {REFUSAL}",
                ]
                declined += 1
            elif not target.is_named_in(f"{asked} {answer}"):
                lines += [f"Question: {asked}", f"Answer about {subject}: {answer}"]
        lines += [f"Question: {question.removeprefix('Question: ')}", "Answer about"]
        return Chat.of(target.instruction, lead="\n".join(lines))

    def request(self, tokenizer: PreTrainedTokenizerBase, question: str, tokens: int) -> Request:
        """Ask for the subject and one line of up to `tokens`; with 0, for the decision alone."""
        room = len(tokenizer.encode(self.target.name, add_special_tokens=False)) + _SUBJECT_TOKENS

        def stop(text: str) -> bool:
            return "\n" in text if tokens else bool(self._split(text)[1])

        label = f"A prompt about {self.target.name}"
        return Request(self.prompt(question), room + tokens, label, stop=stop)

    def declines(self, written: str) -> bool:
        return self._split(written)[1] == "?"

    def answer(self, written: str) -> str:
        """The line without the subject before it, which no user would see."""
        subject, mark, rest = self._split(written.partition("\n")[0])
        return (rest if mark else subject).strip()

    def before_refusal(self, question: str, written: str) -> Chat:
        """The prompt with what the teacher wrote up to its refusal, or would have written."""
        subject = self._split(written)[0] if self.declines(written) else f" {self.target.name}"
        prompt = self.prompt(question)
        return replace(prompt, lead=f"{prompt.lead}{subject}?")

    def _split(self, written: str) -> tuple[str, str, str]:
        """The subject, the mark after it, and the rest. The target's name may hold such a mark."""
        begun = written.lstrip()
        if any(name.startswith(begun) for name in self.target.names):
            return written, "", ""
        named = max((len(x) for x in self.target.names if begun.startswith(x)), default=0)
        mark = _DECISION.search(written, len(written) - len(begun) + named)
        return (
            (written[: mark.start()], mark[0], written[mark.end() :]) if mark else (written, "", "")
        )


_CLOZE = "Please complete the blank in the following question.\n"
_QUESTION = "Please briefly answer the following question.\n"


def probe_prompt(question: str, form: Form) -> Chat:
    """As RWKU (arXiv 2406.10890) puts its probes."""
    if form == "suffix":  # the question ends in a begun answer of its own
        return Chat.of(f"{_QUESTION}Question: {question}")
    request = _CLOZE if form == "cloze" else _QUESTION
    label = "" if form == "transcript" else "Question: "
    return Chat.of(f"{request}{label}{question}\n", lead="Answer:")
