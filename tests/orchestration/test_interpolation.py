"""References, against OmegaConf resolving the whole spec."""

import random
from pathlib import Path

import pytest
from omegaconf import OmegaConf, errors

from retentia.orchestration.errors import UsageError
from retentia.orchestration.spec import yaml_text
from retentia.orchestration.spec.document import Document, resolve

VARIABLES = {
    "n": 3,
    "none": None,
    "key": "n",
    "text": "n is ${vars.n}",
    "list": [1, "${vars.text}"],
    "table": {"a": "${vars.list}"},
    "literal": "\\${vars.n}",
}
ANYWHERE = [f"${{vars.{name}}}" for name in (*VARIABLES, "list[1]", "${vars.key}")]
ANYWHERE += ["${vars}", "a ${vars.n} b", "${oc.env:RETENTIA_UNSET,x}", "\\${vars.n}", "why???", 1.5]
BY_PLACE = ["${.own}", "${stages.s0.own}", "${oc.select:stages.s1.own,absent}"]
WRONG = ["???", "${vars.unknown}", "${vars.n"]


def document(data):
    return Document.parse(yaml_text.dump(data), Path("spec.yaml"), Path())


@pytest.mark.parametrize("texts", [ANYWHERE, ANYWHERE + BY_PLACE, ANYWHERE + WRONG])
def test_a_spec_resolves_as_omegaconf_resolves_it(texts):
    chance = random.Random(0)
    for _ in range(25):
        stages = {
            f"s{n}": {"own": n, "value": chance.choice(texts), "more": [chance.choice(texts)]}
            for n in range(3)
        }
        data = {"vars": VARIABLES, "stages": stages}
        try:
            whole = OmegaConf.create(data)
            expected = OmegaConf.to_container(whole, resolve=True, throw_on_missing=True)
        except errors.OmegaConfBaseException:
            with pytest.raises(UsageError, match=r"spec\.yaml:\d+: "):
                resolve(document(data))
        else:
            assert resolve(document(data)) == expected


def test_two_references_to_one_list_get_a_list_each():
    stages = {"a": "${vars.list}", "b": "${vars.list}"}
    resolved = resolve(document({"vars": VARIABLES, "stages": stages}))["stages"]
    resolved["a"].clear()
    assert resolved["b"] == [1, "n is 3"]
