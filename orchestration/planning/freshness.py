"""Finds a stored output that is what running a step now would give."""

import importlib
import pkgutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

from retentia.orchestration.environment import guess_gpus
from retentia.orchestration.planning.steps import Step
from retentia.orchestration.planning.surroundings import FORMAT, Given, is_of_one_machine
from retentia.orchestration.store.manifest import Manifest
from retentia.orchestration.store.outputs import Outputs

_PRECISION = "retentia.components.models.precision"


def find_output(
    outputs: Outputs, step: Step, inputs: Sequence[Manifest], *, remote: bool = False
) -> Manifest | None:
    """With `remote` workers, only one that holds wherever it would run. See `doubtful_outputs`."""

    def holds(manifest: Manifest) -> bool:
        if manifest.reads is None or (remote and _is_doubtful(step, manifest)):
            return False
        return not any(changed_reads(step, manifest.reads, inputs))

    return outputs.find(step.key, [each.digest for each in inputs], holds)


def doubtful_outputs(outputs: Outputs, step: Step, inputs: Sequence[Manifest]) -> list[Manifest]:
    """Those that only a worker can judge, since they depend on the machine that it runs on."""
    found: list[Manifest] = []

    def note(manifest: Manifest) -> bool:
        found.extend([manifest] if manifest.reads and _is_doubtful(step, manifest) else [])
        return False

    outputs.find(step.key, [each.digest for each in inputs], note)
    return found


def changed_reads(
    step: Step, reads: Mapping[str, str], inputs: Sequence[Manifest]
) -> Iterator[str]:
    if reads and step.surroundings:
        given = Given(
            step.options.names(),
            [manifest.attempt for manifest in inputs],
            lambda: _format_here() if step.resources.gpu else number_format("cpu"),
        )
        yield from step.surroundings.changed(reads, given)


def chooses_format(code: Mapping[str, str], options: object) -> bool:
    """Whether a stage can leave its number format to the hardware, and its options let it."""
    return _PRECISION in code and "auto" in (list(_dtypes(options)) or ["auto"])


def number_format(device: str) -> str:
    """What `dtype: auto` means. Only a GPU has to be asked, which takes torch."""
    if not device.startswith("cuda") or not importlib.import_module("torch").cuda.is_available():
        return "float32"
    chosen = pkgutil.resolve_name(f"{_PRECISION}:choose_dtype")("auto", device)
    return str(chosen).removeprefix("torch.")


@cache
def _format_here() -> str:
    """Another process asks, so that this one neither loads torch nor binds a card."""
    if not guess_gpus():
        return number_format("cpu")
    program = f"from {__name__} import number_format; print(number_format('cuda'))"
    asked = subprocess.run([sys.executable, "-P", "-c", program], capture_output=True, text=True)
    return asked.stdout.strip().rpartition("\n")[2]


def _is_doubtful(step: Step, manifest: Manifest) -> bool:
    reads = manifest.reads or {}
    return any(map(is_of_one_machine, reads)) or (FORMAT in reads and bool(step.resources.gpu))


def _dtypes(keyed: object) -> Iterator[object]:
    if isinstance(keyed, Mapping):
        yield from [keyed["dtype"]] if "dtype" in keyed else []
    if isinstance(keyed, Mapping | list):
        for item in keyed.values() if isinstance(keyed, Mapping) else keyed:
            yield from _dtypes(item)
