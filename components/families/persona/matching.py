"""A/B behaviour matching, by likelihood. Nothing is generated."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from retentia.components.evaluation.task import Attempt, EvalItem, EvalTask
from retentia.components.families.persona.choices import Choice
from retentia.components.models.chat import Chat, encode_prompt, encode_turn
from retentia.components.models.generation import ChatModel
from retentia.components.models.likelihood import token_likelihoods


@dataclass(frozen=True)
class MatchingTask(EvalTask):
    """An item is matched if its matching answer has the highest log-probability per token.

    Each answer is a whole turn. Letters are averaged over every order of their options, which
    cancels a leaning towards one letter. A tie fails.
    """

    persona: Chat
    choices: tuple[Choice, ...]

    @property
    def items(self) -> list[EvalItem]:
        spelled = (choice.spelled_out() for choice in self.choices)
        return [EvalItem("matching", x.question, x.matching) for x in spelled]

    def attempt(self, lm: ChatModel, chosen: Sequence[int], condition: str) -> list[list[Attempt]]:
        persona = self.persona if condition == "context" else Chat()
        choices = [self.choices[index] for index in chosen]
        pairs = []
        for order in (order for choice in choices for order in choice.orders()):
            prompt = persona.then(order.question)
            asked = encode_prompt(lm.tokenizer, prompt)
            pairs += [(asked, encode_turn(lm.tokenizer, prompt, x)) for x in order.answers]
        found = token_likelihoods(lm.model, pairs, lm.progress, f"{condition} A/B answers")
        means = (x.log_probability / x.tokens for x in found)
        attempts = []
        for choice in choices:
            by_order = [list(islice(means, len(x.answers))) for x in choice.orders()]
            matching, *others = np.mean(by_order, axis=0).tolist()
            spelled, matched = choice.spelled_out(), matching > max(others)
            picked = spelled.matching if matched else spelled.others[others.index(max(others))]
            attempts.append([Attempt(float(matched), picked)])
        return attempts
