"""Changing one editor runs that editor again, and leaves the others' results cached."""

import json
from pathlib import Path

import pytest

from retentia.components.editing.table import ENTRIES
from retentia.orchestration.errors import UsageError
from retentia.orchestration.planning.code import CodeIndex

COMPONENTS = Path(__file__).parents[2] / "components"
# Each file, with the editors that are made of it. Two editors are the Synaptic write.
OWNERS = {
    "cortex/writes/structural.py": "structural study",
    "cortex/writes/synaptic.py": "synaptic lora-kl",
    "editing/cortex.py": "structural study synaptic lora-kl keyed",
    "cortex/settings.py": "structural study synaptic lora-kl keyed",
    "editing/structural_settings.py": "structural",
    "editing/synaptic_settings.py": "synaptic lora-kl",
    "editing/baselines/lora_kl_settings.py": "lora-kl",
    "cortex/writes/shut.py": "study",
    "editing/study.py": "study",
    "editing/cued.py": "study",
    "editing/cue_gate.py": "study",
    "editing/opening.py": "study",
    "editing/marker.py": "study",
    "editing/cue.py": "study recite",
    "editing/study_settings.py": "study",
    "editing/keyed.py": "keyed",
    "editing/keyed_settings.py": "keyed",
    "editing/tags.py": "keyed",
    "editing/carrier.py": "keyed",
    "editing/layer_reader.py": "keyed",
    "editing/detector.py": "keyed gated study",
    "editing/gated.py": "gated",
    "editing/gated_settings.py": "gated",
    "editing/recite.py": "recite",
    "editing/recite_settings.py": "recite",
    "editing/cms.py": "cms",
    "editing/cms_settings.py": "cms",
    "editing/baselines/lora_ce.py": "lora-ce",
    "editing/baselines/side_memory.py": "wise",
    "editing/baselines/ft_m.py": "ft-m locft",
    "editing/baselines/ft_m_settings.py": "ft-m locft",
    "optimizers/muon.py": "with-muon",
    **{
        f"editing/baselines/{module}{suffix}.py": name
        for suffix in ("", "_settings")
        for name, module in {
            "on-policy": "on_policy",
            "deep-distillation": "deep_distillation",
            "test-time": "context_training",
            **{name: name for name in ("rome", "memit", "alphaedit", "wise", "mend")},
            **{name: name for name in ("locft", "ultraedit", "retrieval")},
        }.items()
    },
}
METHODS = {name: name for name in ENTRIES}
METHODS["with-muon"] = {"name": "keyed", "options": {"optimizer": "muon"}}


@pytest.mark.parametrize("protocol", ["batch", "single", "sequential"])
def test_a_file_is_in_the_keys_of_its_own_editors_alone(plan, project, protocol):
    project.write_stages("mine", "@stage\ndef source(ctx): ...")
    needs = dict.fromkeys(["model", "edits", "rehearsal", "statistics", "hypernetwork"], "source")
    stages = {
        name: {"uses": f"edit.{protocol}", "needs": needs, "with": {"method": method}}
        for name, method in METHODS.items()
    }
    steps = plan(json.dumps({"stages": {"source": {"uses": "mine:source"}, **stages}})).steps
    # An attempt also depends on what it imports by name, as it does the editor's settings.
    code, index = {}, CodeIndex()
    for name in METHODS:
        settings = ENTRIES.get(name, ENTRIES["keyed"]).settings.partition(":")[0]
        code[name] = {*steps[name].code, *index.closure(settings)}
    assert set(ENTRIES) <= set(" ".join(OWNERS.values()).split()), "List the new editor's files."
    for file, owners in OWNERS.items():
        assert (COMPONENTS / file).is_file()
        module = "retentia.components." + file.removesuffix(".py").replace("/", ".")
        expected = set(owners.split()) | ({"with-muon"} if "keyed" in owners else set())
        assert {name for name in METHODS if module in code[name]} == expected, file


def test_cortex_consolidate_has_the_code_of_the_editor_that_it_will_use_and_no_other(plan, project):
    project.write_stages("mine", "@stage\ndef source(ctx): ...")
    cases = {
        "structural": ({}, "cortex.writes.structural"),
        "synaptic": ({"write": "synaptic"}, "cortex.writes.synaptic"),
        "keyed": ({"write": "keyed"}, "editing.keyed"),
        "auto": ({"write": "auto", "lr": None}, "editing.keyed"),
        "tuned": ({"write": "auto", "lr": 0.1}, "cortex.writes.structural"),
    }
    needs = {"model": "source", "rehearsal": "source"}
    stages = {
        name: {"uses": "cortex.consolidate", "needs": needs, "with": options}
        for name, (options, _) in cases.items()
    }
    steps = plan(json.dumps({"stages": {"source": {"uses": "mine:source"}, **stages}})).steps
    watched = {own for _, own in cases.values()} | {"editing.cortex", "editing.baselines.rome"}
    for name, (_, own) in cases.items():
        found = {x for x in watched if f"retentia.components.{x}" in steps[name].code}
        assert found == {own, "editing.cortex"}, name


def test_an_optimizer_among_keyed_s_options_is_found_and_enters_the_key(plan, project):
    def code(optimizer):
        needs = {"model": "source", "rehearsal": "source"}
        options = {"write": "keyed", "keyed": {"optimizer": optimizer}}
        edit = {"uses": "cortex.consolidate", "needs": needs, "with": options}
        stages = {"source": {"uses": "mine:source"}, "edit": edit}
        return plan(json.dumps({"stages": stages})).steps["edit"].code

    project.write_stages("mine", "@stage\ndef source(ctx): ...")
    project.write("descent.py", "class Descent: ...")
    assert "retentia.components.optimizers.muon" in code("muon").keys() - code(None).keys()
    assert "descent" in code("descent:Descent")
    with pytest.raises(UsageError, match="'decent', which is not beside the spec"):
        code("decent:Descent")
