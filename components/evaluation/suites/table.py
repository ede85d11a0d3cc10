"""The suites by name."""

from retentia.components.evaluation.suites import (
    bbh,
    gsm8k,
    humaneval,
    lambada,
    mmlu,
    perplexity,
    simpleqa,
)
from retentia.components.evaluation.suites.interface import Suite

SUITES = {
    "mmlu": mmlu.SUITE,
    "simpleqa": simpleqa.SUITE,
    "gsm8k": gsm8k.SUITE,
    "bbh": bbh.SUITE,
    "humaneval": humaneval.SUITE,
    "lambada": lambada.SUITE,
    "perplexity": perplexity.SUITE,
}


def find_suite(name: str) -> Suite:
    if name not in SUITES:
        raise ValueError(
            f"There is no suite {name!r}. Use one of {', '.join(SUITES)}, or run another "
            "benchmark with eval.harness."
        )
    return SUITES[name]
