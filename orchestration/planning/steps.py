"""What planning yields."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from retentia.orchestration.planning.options import Options
from retentia.orchestration.planning.surroundings import Surroundings
from retentia.orchestration.spec.schema import Spec
from retentia.orchestration.stages.declaration import Amount
from retentia.orchestration.stages.signature import Signature
from retentia.orchestration.store.manifest import Manifest


@dataclass(frozen=True)
class Resources:
    cpu: Amount = 1
    gpu: Amount = 0
    workers: int = 1  # `cpu` and `gpu` are for each


@dataclass(frozen=True, eq=False)
class Step:
    """A stage of one trial, with everything that is needed to find or compute its output."""

    name: str
    uses: str
    key: str
    recipe: str  # the key without the code
    identity: str  # steps with the same one run once: the key, files' names, pinned inputs
    signature: Signature | None = None  # None for `from:`
    options: Options = field(default_factory=Options)
    code: Mapping[str, str] = field(default_factory=dict)
    needs: Mapping[str, "list[Step]"] = field(default_factory=dict, repr=False)
    resources: Resources = Resources()
    retries: int = 0
    timeout: float | None = None  # seconds for each attempt
    rerun: bool = False
    pinned: Manifest | None = None  # the output that `from:` or `--reuse` names
    reused_from: str | None = None
    surroundings: Surroundings | None = field(default=None, repr=False)  # as the driver sees them

    def inputs(self) -> "list[Step]":
        """In the order in which a manifest lists their digests."""
        return [step for name in sorted(self.needs) for step in self.needs[name]]

    def input_keys(self) -> dict[str, list[str]]:
        return {name: [step.key for step in steps] for name, steps in self.needs.items()}


@dataclass(frozen=True)
class Trial:
    spec: Spec
    overrides: Mapping[str, Any]
    steps: Mapping[str, Step]  # each after those that it needs
    swept: Mapping[str, Any] = field(default_factory=dict)

    def left_out(self) -> list[str]:
        """The spec's stages that only feed inputs which are declined."""
        return [name for name in self.spec.stages if name not in self.steps]
