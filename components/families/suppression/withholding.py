"""Keeps probes, and examples that contradict a refusal, out of training.

The rehearsal never reads a probe, but can hit on one by chance. Here probes only remove examples.
"""

from collections.abc import Sequence

from retentia.components.data.examples import Example
from retentia.components.data.holdout import leaked
from retentia.components.data.matching import words
from retentia.components.families.suppression.targets import Probed


def trainable(asked: Sequence[tuple[str, Example]], targets: Probed) -> list[Example]:
    """The examples that ask no probe's question, and keep no reply about any target.

    Each example comes with its bare question, since its prompt may wrap that.
    """
    probes = [probe.question for own in targets.values() for probe in own]
    exact = {words(question) for question in probes}
    quoted = leaked(probes, [example for _, example in asked])
    return [
        example
        for question, example in asked
        if words(question) not in exact
        and not (quoted and leaked(quoted, [example]))
        and (example.kind == "fact" or not any(x.is_named_in(question) for x in targets))
    ]
