"""The rule of which folder may import what, and that no imports go round in a circle."""

import ast
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FOLDERS = ["orchestration", "pipelines", "components", "kernels", "specs"]
MODEL_LIBRARIES = {"torch", "triton", "transformers", "lightning", "peft", "safetensors"}
PLUMBING = {"ray", "mlflow", "duckdb", "omegaconf", "optuna"}
# The packages of `components`, from the lowest floor up.
FLOORS = [
    {"naming", "versioned"},  # two modules that all may use
    {"data", "models"},
    {"training", "optimizers", "streaming", "corpus"},
    {"cortex", "evaluation", "backbone"},
    {"editing"},
    {"families", "tasks", "long_context", "incremental", "register"},
]


def imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield "." * node.level + (node.module or "")


def is_allowed(folder, module):
    top, _, rest = module.partition(".")
    if top == "retentia":
        below = {"pipelines": {"components"}, "components": {"kernels"}}.get(folder, set())
        is_stage_api = folder == "pipelines" and rest == "orchestration"
        return is_stage_api or rest.partition(".")[0] in {folder, *below}
    if top in sys.stdlib_module_names:
        return True
    return (
        bool(top)
        and {
            "orchestration": top not in MODEL_LIBRARIES,
            "pipelines": top in {"pydantic"},
            "components": top not in PLUMBING | {"pydantic", "pydantic_core"},
            "kernels": top in {"torch", "triton"},
            "specs": False,
        }[folder]
    )


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_imports_only_what_its_layer_allows(folder):
    files = list((ROOT / folder).rglob("*.py"))
    assert files
    assert not [
        f"{file.relative_to(ROOT)} imports {module}"
        for file in files
        for module in imports(file.read_text())
        if not is_allowed(folder, module)
    ]


@pytest.mark.parametrize(
    ("folder", "source"),
    [
        ("orchestration", "def late():\n    import torch"),
        ("orchestration", "from retentia.components.data import edits"),
        ("pipelines", "from retentia.orchestration.store import outputs"),
        ("components", "import ray.train"),
        ("components", "from ..orchestration import stage"),
        ("kernels", "import numpy"),
    ],
)
def test_the_rule_catches_a_breach(folder, source):
    assert not all(is_allowed(folder, module) for module in imports(source))


def breaks_floors(package, module):
    if not module.startswith("retentia.components."):
        return False
    floor, other = {x: n for n, own in enumerate(FLOORS) for x in own}, module.split(".")[2]
    return floor[other] > floor[package] or (package, other) == ("evaluation", "cortex")


def test_a_package_of_components_imports_nothing_from_a_higher_floor():
    files = [x.relative_to(ROOT / "components") for x in (ROOT / "components").rglob("*.py")]
    packages = {file: file.parts[0].removesuffix(".py") for file in files}
    assert set(packages.values()) == {"__init__"}.union(*FLOORS)
    assert not [
        f"{file} imports {module}"
        for file, package in packages.items()
        for module in imports((ROOT / "components" / file).read_text())
        if breaks_floors(package, module)
    ]
    assert breaks_floors("editing", "retentia.components.families.facts.teacher")
    assert breaks_floors("evaluation", "retentia.components.cortex.targets")


def test_no_package_below_the_stage_api_imports_anything():
    """A re-export would pull unrelated code into every key."""
    folders = ("pipelines", "components", "kernels")
    packages = [file for folder in folders for file in (ROOT / folder).rglob("__init__.py")]
    assert not [file for file in packages if list(imports(file.read_text()))]
    assert not (ROOT / "kernels" / "__init__.py").exists()  # it would shadow a PyPI package


def import_order(sources, depth=None):
    """Of modules, or of the packages that the first `depth` parts of their names give.

    Imports inside functions count, as does `from package import module`.
    """

    def needed(source):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                yield from (name if name in sources else node.module for name in names)

    sorter = TopologicalSorter()
    for module, source in sources.items():
        own, *others = (".".join(name.split(".")[:depth]) for name in (module, *needed(source)))
        sorter.add(own, *set(others) - {own})
    return list(sorter.static_order())


@pytest.mark.parametrize("depth", [None, 3], ids=["modules", "packages"])
def test_no_imports_go_round_in_a_cycle(depth):
    files = [file for folder in FOLDERS for file in (ROOT / folder).rglob("*.py")]
    names = [".".join(("retentia", *x.relative_to(ROOT).with_suffix("").parts)) for x in files]
    sources = {
        name.removesuffix(".__init__"): file.read_text()
        for name, file in zip(names, files, strict=True)
    }
    assert "torch" in import_order(sources, depth)
    with pytest.raises(CycleError):
        import_order({"p.a": "from p import b", "p.b": "def f():\n    import p.a"}, depth)
