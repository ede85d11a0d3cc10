"""Every shipped spec, in this process."""

import re

import jsonschema
import pytest

from retentia.orchestration import shipped_file
from retentia.orchestration.cli import copying, running
from retentia.orchestration.json_schema import spec_schema
from retentia.orchestration.request import Request
from retentia.orchestration.spec.document import Document, resolve
from retentia.orchestration.spec.files import read_chain, shipped_specs
from retentia.orchestration.stages.catalogue import named_stages
from retentia.orchestration.workspace import Workspace

LOCAL = {"counterfact": [f"vars.facts={shipped_file('facts.csv')}", "vars.count=2"]}
LOCAL["long-sequence"] = LOCAL["counterfact"]
LOCAL["compare-incremental"] = ["sweep.grid.vars.classes=[3]", "sweep.test.seeds=[3, 6]"]
LOCAL["compare-editors"] = [
    LOCAL["counterfact"][0],
    f"vars.lambada={shipped_file('suites/lambada.jsonl')}",
    *(
        f"vars.{x}={{offset: {4 * i}, count: 4}}"
        for i, x in enumerate(["development", "training", "test"])
    ),
]
LOCAL["paper/cortex-14b"] = LOCAL["paper/cortex-batch"] = [
    *LOCAL["counterfact"],
    *(
        f"vars.{name.partition('.')[0]}={shipped_file(f'suites/{name}')}"
        for name in ("mmlu", "simpleqa.csv", "gsm8k.jsonl")
    ),
]


@pytest.fixture(scope="module")
def validator():
    schema = spec_schema(named_stages()[0])
    return jsonschema.Draft7Validator(schema)


@pytest.mark.parametrize("spec", shipped_specs())
def test_every_shipped_spec_plans_from_its_copy(spec, tmp_path, capsys):
    """The copy has the same data, and can only plan if all its files came along."""
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "config.json").write_text("{}")
    copying.new(spec, tmp_path / "copy")
    copy = tmp_path / "copy" / f"{spec}.yaml"
    data = Document.read(shipped_specs()[spec]).data
    assert [file.parsed[0] for file in read_chain(copy)] == [data]
    models = [
        f"vars.{name}={tmp_path}/model" for name in ("model", "judge") if name in data["vars"]
    ]
    request = Request.of(str(copy), [*models, *LOCAL.get(spec, [])], sweep=None)
    running.plan(Workspace.at(tmp_path), request)
    printed = capsys.readouterr().out
    assert "to run" in printed
    if spec.startswith(("paper/hope", "paper/simplehc", "paper/m3")):
        size = float(re.search(r"train: an estimated ([\d.]+) GiB", printed)[1])
        assert (size < 80) == (spec != "paper/simplehc-stress")  # as docs/results.md says


@pytest.mark.parametrize("spec", shipped_specs())
def test_every_shipped_spec_fits_the_schema_as_written_and_resolved(spec, validator):
    document = Document.read(shipped_specs()[spec])
    validator.validate(read_chain(document.file)[0].parsed[0])
    validator.validate(document.data)
    if spec not in LOCAL:
        validator.validate(resolve(document))


def test_a_local_judge_is_left_out_of_the_plan_where_an_endpoint_judges(tmp_path, capsys):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "config.json").write_text("{}")
    endpoint = '{url: "http://127.0.0.1/v1", model: m}'  # a plan calls nothing
    models = [f"vars.{name}={tmp_path}/model" for name in ("model", "judge")]
    for given in ([], [f"vars.endpoint={endpoint}", f"vars.writer={endpoint}"]):
        request = Request.of("teach-persona", [*models, *given], sweep=None)
        running.plan(Workspace.at(tmp_path), request)
        [row] = [x for x in capsys.readouterr().out.splitlines() if x.startswith("judge ")]
        assert ("left out" in row) == bool(given)


def with_method(name, **options):
    return {"uses": "edit.sequential", "with": {"method": {"name": name, "options": options}}}


@pytest.mark.parametrize(
    ("stage", "valid"),
    [
        ({"uses": "cortex.consolidate", "with": {"width": 8, "lr": "${vars.lr}"}}, True),
        ({"uses": "cortex.consolidate", "with": {"widht": 8}}, False),
        ({"uses": "cortex.consolidate", "with": {"width": "wide"}}, False),
        ({"uses": "cortex.consolidate", "needs": {"modle": "base"}}, False),
        ({"uses": "cortex.consolidat"}, False),
        (
            {
                "uses": "cortex.consolidate",
                "with": {"optimizer": {"name": "m3", "options": {"period": 4}}},
            },
            True,
        ),
        (
            {
                "uses": "cortex.consolidate",
                "with": {"optimizer": {"name": "muon", "options": {"period": 4}}},
            },
            False,
        ),
        (with_method("keyed", decoys=2, lr="${vars.lr}", optimizer="muon"), True),
        (with_method("keyed", threshold=1), False),
        (with_method("structural", decoys=2), False),
        ({"uses": "edit.batch", "with": {"method": "rome"}}, True),
        ({"uses": "edit.batch", "with": {"method": {"name": "mine:Editor"}}}, True),
        ({"uses": "edit.batch", "with": {"method": "roam"}}, False),
        ({"uses": "train.task", "with": {"backbone": {"width": "${vars.x}"}}}, True),
        ({"uses": "train.task", "with": {"backbone": {"widht": 8}}}, False),
        ({"uses": "mine:score", "with": {"any": 1}, "resources": {"gpu": "${vars.x}"}}, True),
        ({"uses": "mine:score", "resources": {"gpus": 1}}, False),
    ],
)
def test_the_schema_refuses_misspellings_and_allows_references(validator, stage, valid):
    assert validator.is_valid({"stages": {"a": stage}}) == valid
