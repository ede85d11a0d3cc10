"""Optuna's samplers and its ASHA pruner, behind the few calls that a search makes."""

import math
import warnings
from collections.abc import Mapping, Sequence

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import TrialState

from retentia.orchestration.digests import digest_value
from retentia.orchestration.sweeps.schema import PruneSection, Range, SearchSection

Params = dict[str, int | float]

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)


class Sampling:
    def __init__(self, search: SearchSection, space: Mapping[str, Range], objectives: int) -> None:
        self._search = search
        self._space = {key: _distribution(given) for key, given in space.items()}
        self._study = optuna.create_study(directions=["minimize"] * objectives)

    def ask(self, number: int, known: Params | None) -> Params:
        """Each draw has a seed of its own, so that replaying earlier ones does not shift it."""
        seed = int(digest_value([self._search.seed, number])[:8], 16)
        samplers = optuna.samplers
        self._study.sampler = (
            samplers.TPESampler(seed=seed, constant_liar=True)
            if self._search.sampler == "tpe"
            else samplers.RandomSampler(seed)
        )
        if known is not None:
            self._study.enqueue_trial(known)
        return self._study.ask(self._space).params

    def tell(self, number: int, costs: Sequence[float], *, pruned: bool) -> None:
        if pruned or math.inf in costs:
            self._study.tell(number, state=TrialState.PRUNED if pruned else TrialState.FAIL)
        else:
            self._study.tell(number, costs)


class Pruning:
    """A study of its own, since Optuna prunes only where there is one objective."""

    def __init__(self, prune: PruneSection) -> None:
        self._prune = prune
        self._study = optuna.create_study(
            direction="maximize" if prune.direction == "max" else "minimize",
            sampler=optuna.samplers.RandomSampler(),
            pruner=optuna.pruners.SuccessiveHalvingPruner(prune.min_steps, prune.reduction),
        )
        self._trials: dict[int, optuna.Trial] = {}
        self.told: dict[int, list[tuple[int, float]]] = {}

    def should_stop(self, number: int, step: int, value: float) -> bool:
        """Only the first point at or past each rung matters to ASHA, so only those go on."""
        told = self.told.setdefault(number, [])
        rung = self._prune.min_steps
        while told and rung <= told[-1][0]:
            rung *= self._prune.reduction
        if step < rung:
            return False
        if number not in self._trials:
            self._trials[number] = self._study.ask()
        told.append((step, value))
        self._trials[number].report(value, step)
        return self._trials[number].should_prune()


def _distribution(given: Range) -> BaseDistribution:
    if given.kind == "choice":  # by position, since a choice may be a mapping
        return CategoricalDistribution(range(len(given.values)))
    low, high = given.values
    if given.kind == "integer":
        return IntDistribution(low, high)
    return FloatDistribution(low, high, log=given.kind == "log")
