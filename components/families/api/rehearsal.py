"""Rehearses a package from its documentation: the model proposes tasks, and solves them."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from retentia.components.data.examples import Example
from retentia.components.data.messages import listing
from retentia.components.evaluation.sandbox import Limits
from retentia.components.families.api.checking import check_solution
from retentia.components.families.api.packages import Package
from retentia.components.families.api.prompts import (
    OPENING,
    code_of,
    is_closed,
    plain_prompt,
    proposal_prompt,
    student_prompt,
    teacher_prompt,
)
from retentia.components.families.api.uses import Use, called, documented_uses, is_stated, vary
from retentia.components.families.negatives import rehearse_nearby
from retentia.components.models.generation import ChatModel, Reply, Request

_TASK_TOKENS = 40
_KEPT_TOKENS = 24
_TRIES = 3  # at each variation that is wanted
_UNBEGUN = 5  # one given example in so many has no begun reply, as users will ask


@dataclass(frozen=True)
class RehearsalSettings:
    """`retentia stages rehearse.api` explains them."""

    proposals: int
    variations: int
    nearby: int
    temperature: float
    reply_tokens: int
    seed: int
    limits: Limits | None  # None runs no code


@dataclass(frozen=True)
class Rehearsed:
    """One package's. The examples have no record yet."""

    documented: list[Example]
    proposed: list[Example]
    varied: list[Example]
    nearby: list[Example]
    broken: list[str]  # the documentation's examples that fail, each with the cause

    def notes(self, package: Package) -> Iterator[str]:
        if self.broken:
            shown = listing(self.broken, 3, "; ")
            yield f"Examples in {package.name}'s documentation fail, and are left out: {shown}."
        elif not self.documented:
            yield (
                f"No example was found in {package.name}'s documentation. Add some: a sentence "
                "that states a task, then a fenced block of Python that calls the package."
            )


def rehearse_package(lm: ChatModel, package: Package, settings: RehearsalSettings) -> Rehearsed:
    return _Rehearser(lm, package, settings).run()


@dataclass(frozen=True)
class _Rehearser:
    lm: ChatModel
    package: Package
    settings: RehearsalSettings

    def run(self) -> Rehearsed:
        draws = random.Random(f"{self.settings.seed} {self.package.name}")
        failures = {use: self.failure(use) for use in documented_uses(self.package)}
        documented = [use for use, failure in failures.items() if not failure]
        proposed = self.solve(self.propose(documented, draws))
        varied = self.variations([*documented, *proposed], draws)
        uses = [*documented, *proposed, *varied]
        nearby = draws.sample(uses, min(self.settings.nearby, len(uses)))
        # Asked without the package's name, the same tasks keep the original's code.
        unnamed = [plain_prompt(x.task) for x in nearby if self.package.name not in x.task]
        return Rehearsed(
            [self.example(use, 0, given=True) for use in documented],
            [self.example(use, number, given=False) for number, use in enumerate(proposed)],
            [self.example(use, number, given=True) for number, use in enumerate(varied)],
            rehearse_nearby(self.lm, unnamed, _KEPT_TOKENS),
            [f"{use.task} ({failure})" for use, failure in failures.items() if failure],
        )

    def propose(self, documented: Sequence[Use], draws: random.Random) -> dict[str, frozenset[str]]:
        """New tasks, each with the functions of the examples that it was modelled on."""
        package, settings = self.package, self.settings
        groups: dict[frozenset[str], list[Use]] = {}
        for use in documented:
            groups.setdefault(called(use.code, package.name), []).append(use)
        turns = draws.sample(list(groups), len(groups)) or [frozenset()]
        wanted = [turns[number % len(turns)] for number in range(settings.proposals)]
        requests = [
            Request(
                proposal_prompt(package, [use.task for use in groups.get(functions, [])]),
                _TASK_TOKENS,
                f"The documentation of {package.name}",
                settings.temperature,
                draws.getrandbits(32),
                stop=lambda text: "\n" in text,
            )
            for functions in wanted
        ]
        known = {"", *(use.task for use in documented)}
        return {
            task: functions
            for reply, functions in zip(self.ask(requests, "proposals"), wanted, strict=True)
            if reply.end or "\n" in reply.text
            if (task := reply.text.partition("\n")[0].strip()) not in known
        }

    def solve(self, tasks: dict[str, frozenset[str]]) -> list[Use]:
        """The teacher's solutions that are whole, call the package and fit their task."""
        package, most = self.package, self.settings.reply_tokens
        label = f"The documentation of {package.name}"
        requests = [Request(teacher_prompt(package, x), most, label, stop=is_closed) for x in tasks]
        replies = zip(tasks, self.ask(requests, "solutions"), strict=True)
        uses = [Use(task, code_of(x.text)) for task, x in replies if x.end or is_closed(x.text)]
        return [
            use
            for use in uses
            if (functions := called(use.code, package.name)) and tasks[use.task] <= functions
            if is_stated(use, package) and not self.failure(use)
        ]

    def variations(self, uses: Sequence[Use], draws: random.Random) -> list[Use]:
        """Functions take turns, however many uses each has."""
        groups: dict[frozenset[str], list[Use]] = {}
        for use in uses:
            groups.setdefault(called(use.code, self.package.name), []).append(use)
        turns, seen = list(groups.values()), {use.task for use in uses}
        made: list[Use] = []
        for number in range(_TRIES * self.settings.variations if uses else 0):
            visit, turn = divmod(number, len(turns))
            use = vary(turns[turn][visit % len(turns[turn])], self.package, draws)
            if use.task not in seen and not self.failure(use):
                made.append(use)
            seen.add(use.task)
            if len(made) == self.settings.variations:
                break
        draws.shuffle(made)  # so that no function is tied to a form of prompt
        return made

    def example(self, use: Use, number: int, *, given: bool) -> Example:
        student = student_prompt(self.package, use.task, number)
        teacher, answer = teacher_prompt(self.package, use.task), f"{use.code}\n```"
        if given and number % _UNBEGUN == _UNBEGUN - 1:
            student = replace(student, lead="")
            teacher = replace(teacher, lead=teacher.lead.removesuffix(OPENING))
            answer = OPENING + answer
        return Example(student, teacher, answer, None, given=given)

    def failure(self, use: Use) -> str:
        limits = self.settings.limits
        return check_solution(self.package, use.code, "", limits).message if limits else ""

    def ask(self, requests: Sequence[Request], unit: str) -> list[Reply]:
        unit = f"{unit} for {self.package.name}"
        return self.lm.generate(requests, unit)
