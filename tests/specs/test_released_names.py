"""Every name that the manual of version 0.1.0 showed is still there, for programs that use it."""

import dataclasses
import importlib
import inspect
import pkgutil
from pathlib import Path

import pytest
import yaml

from retentia.components.backbone.architecture import CHANNELS, MIXERS, RESIDUALS
from retentia.components.editing.table import ENTRIES
from retentia.components.families.experience.interface import ENVIRONMENTS
from retentia.components.incremental.table import METHODS
from retentia.components.optimizers.table import OPTIMIZERS
from retentia.components.tasks.table import TASKS
from retentia.orchestration.spec.files import shipped_specs
from retentia.orchestration.stages.lookup import built_in_stages
from retentia.orchestration.stages.signature import read_signature

SHOWN = yaml.safe_load(Path(__file__).with_name("released_names.yaml").read_text())

# Each name with the parameters that the manual gives it by keyword. They lack `retentia.` in front,
# so that no search and replace of a module's name changes them too.
CALLED = {
    "orchestration:ModelSource": "",
    "orchestration:Named": "",
    "orchestration:RunFailed": "",
    "orchestration:UsageError": "",
    "orchestration:load_model": "run stage trial device dtype store workspace",
    "orchestration:query": "sql parameters workspace",
    "orchestration:run": "spec overrides sweep rerun address store workspace",
    "orchestration:shipped_file": "name",
    "orchestration:stage": "check cpu gpu inputs on_demand data_parallel",
    "orchestration:Context.log": "metrics step percent",
    "orchestration:Context.progress": "done total unit",
    "orchestration:Context.show": "title rows",
    "components.backbone.architecture:Architecture": "width layers mixer channel residual",
    "components.backbone.model:build_model": "",
    "components.backbone.model:Architecture": "",
    "components.corpus.settings:Settings": "",
    "components.corpus.tokens:Corpus.read": "start length",
    "components.corpus.vocabularies:byte_tokenizer": "",
    "components.corpus.writing:build_corpus": "threads",
    "components.data.edits:load_edits": "",
    "components.data.facts:read_edits": "count note",
    "components.data.probes:read_probes": "note",
    "components.data.questions:read_questions": "note",
    "components.editing.interface:Change": "parameters kept",
    "components.families.experience.interface:Feedback": "won",
    "components.long_context.haystack:build_haystacks": "",
    "components.long_context.needles:needle_puzzles": "count seed",
    "components.long_context.prose:read_prose": "",
    "components.long_context.question:Framing": "",
    "components.long_context.reasoning:invented_puzzles": "",
    "components.models.delta:merge_delta": "model delta even",
    "components.models.delta:merged": "model delta",
    "components.models.delta:pad_ffn": "model multiple",
    "components.models.ffn:FFN": "",
    "components.models.folder:edited_models": "",
    "components.models.folder:load_model": "device dtype",
    "components.models.folder:load_tokenizer": "",
    "components.naming:Chosen": "",
    "components.optimizers.building:build_optimizer": "lr weight_decay",
    "components.optimizers.building:hidden_matrices": "",
    "components.optimizers.dgd:DGD.watch": "",
    "components.optimizers.m3:M3": "",
    "components.streaming.storing:load_stream": "",
    "components.streaming.storing:save_stream": "",
    "components.training.team:join_team": "",
    "components.training.trainer:stage_trainer": "checkpoint_seconds",
    "kernels.distillation.dispatch:topk_distillation_loss": (
        "temperature tail bias scale softcap backend"
    ),
    "kernels.hyper_connections.dispatch:grouped_connection": "corrections eps backend",
    "kernels.hyper_connections.dispatch:mixed_connection": "rounds last_axis eps backend",
    "kernels.hyper_connections.reference:GateWeights": "",
    "kernels.memory.dispatch:memory_update": "momentum queries read chunk backend",
    "kernels.memory.reference:Writes": "log_retention erasure log_momentum",
    "kernels.runtime.verification:KernelCheck": "",
    "kernels.runtime.verification:KernelFallbackWarning": "",
    "kernels.structural.activations:activation_name": "",
    "kernels.structural.dispatch:structural_branch": "gate activation scale backend",
}

# Each class with the methods and attributes that the manual has its users call, read or write.
MEMBERS = {
    "orchestration:Context": (
        "output device workers rank log log_samples progress note show fetch producer memo "
        "checkpoint"
    ),
    "orchestration:Part": "done folder write",
    "components.backbone.interface:ChannelMixer": "forward",
    "components.backbone.interface:Mixer": "forward",
    "components.backbone.interface:RecurrentMixer": "scan",
    "components.backbone.interface:Residual": "expand step collapse",
    "components.corpus.tokens:Corpus": "count read",
    "components.cortex.writes.structural:StructuralWrite": (
        "forward delta whiten loudness features set_down"
    ),
    "components.editing.interface:Bench": "model tokenizer reporter seed",
    "components.editing.interface:Case": "fact examples",
    "components.editing.interface:Change": "delta parameters kept",
    "components.editing.interface:Editor": "edit check remember takes_materials",
    "components.incremental.interface:Classifier": "learn classify",
    "components.long_context.question:Question": "solved",
    "components.streaming.stream:Stream": "copy reset",
    "components.tasks.interface:Task": "words draw",
    "components.tasks.language:Language": "member",
}

TABLES = {
    "mixer": MIXERS,
    "channel": CHANNELS,
    "residual": RESIDUALS,
    "optimizer": OPTIMIZERS,
    "task": TASKS,
    "classifier": METHODS,
}


def find(name):
    return pkgutil.resolve_name(f"retentia.{name}")


def options_of(kind, name):
    if kind == "environment":
        settings = ENVIRONMENTS[name]
    else:
        settings = (ENTRIES if kind == "editor" else TABLES[kind].entries)[name].settings
    return {each.name for each in dataclasses.fields(pkgutil.resolve_name(settings))}


@pytest.mark.parametrize("name", CALLED)
def test_a_name_imports_and_takes_its_keywords(name):
    found = find(name)
    assert callable(found)
    if keywords := set(CALLED[name].split()):
        assert keywords <= set(inspect.signature(found).parameters)


@pytest.mark.parametrize("name", MEMBERS)
def test_a_class_has_its_members(name):
    kind = find(name)
    annotated = [member for parent in kind.__mro__ for member in inspect.get_annotations(parent)]
    assert set(MEMBERS[name].split()) <= {*dir(kind), *annotated}


def test_importing_register_makes_the_backbone_known_to_transformers():
    from transformers import AutoConfig

    importlib.import_module("retentia.components.register")
    assert AutoConfig.for_model("retentia").model_type == "retentia"


def test_the_specs_are_shipped():
    assert set(SHOWN["specs"]) <= set(shipped_specs())


@pytest.mark.parametrize("name", SHOWN["stages"])
def test_a_stage_has_its_inputs_and_options(name):
    signature = read_signature(built_in_stages()[name])
    assert set(SHOWN["stages"][name]["needs"]) <= set(signature.inputs)
    assert set(SHOWN["stages"][name]["with"]) <= set(signature.options)


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind, names in SHOWN["methods"].items() for name in names]
)
def test_a_method_has_its_options(kind, name):
    assert set(SHOWN["methods"][kind][name]) <= options_of(kind, name)
