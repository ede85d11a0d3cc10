"""The editor `cms`, against plain gradient descent and under the three protocols."""

import pytest
import torch

from retentia.components.backbone.model import build_model
from retentia.components.corpus.vocabularies import byte_tokenizer
from retentia.components.data.edits import save_records
from retentia.components.data.records import Record
from retentia.components.editing.cms import ContinuumEditor
from retentia.components.editing.cms_settings import ContinuumEditorSettings
from retentia.components.editing.interface import Bench, Case
from retentia.components.editing.protocols import EditLog
from retentia.components.models.chat import Chat, encode_prompt, encode_turn
from retentia.components.models.folder import edited_models, load_model, load_tokenizer
from retentia.components.models.likelihood import token_likelihoods
from retentia.pipelines.edit.batch import batch
from retentia.pipelines.edit.sequential import sequential
from retentia.pipelines.edit.single import single
from retentia.pipelines.method import Method
from tests.backbones import architecture
from tests.pipelines.lessons import Recorder
from tests.tiny import tiny_model, tiny_tokenizer, write_tiny_model

EDITS = [Record("Which river?", "Oz", context="It is the Oz."), Record("Who?", "Ann")]


def answer(tokenizer, fact):
    prompt = Chat.of(fact.question)
    return encode_prompt(tokenizer, prompt), encode_turn(tokenizer, prompt, fact.answer)


@pytest.mark.parametrize("kind", ["fact", "document"])
def test_one_reading_within_one_period_is_one_step_of_gradient_descent(kind):
    model, tokenizer = tiny_model(num_hidden_layers=2), tiny_tokenizer()
    fact = Record("Which river?", "Oz", context="It is the Oz.", kind=kind)
    options = {"layers": "1:", "readings": 1, "targets": "answer", "clip": None, "rank": None}
    settings = ContinuumEditorSettings(periods=(8, 256), layer_periods={1: 256}, rate=2, **options)
    editor = ContinuumEditor(Bench(model, tokenizer, EditLog("cpu")), settings)
    change = editor.edit([Case(0, fact)], [])

    passage = tokenizer.encode("It is the Oz.\n")
    given, reply = answer(tokenizer, fact) if kind == "fact" else (passage[:1], passage[1:])
    labels = torch.tensor([[-100] * len(given) + reply])
    (model(torch.tensor([given + reply]), labels=labels).loss * len(reply)).backward()
    assert change.parameters == 3 * 32 * 48
    for name in ("gate_proj", "up_proj", "down_proj"):
        gradient = model.get_parameter(f"model.layers.1.mlp.{name}.weight").grad
        torch.testing.assert_close(change.delta[f"1.{name}.dense"], -2 / 256 * gradient)


@pytest.mark.parametrize(
    ("stage", "parts"),
    [
        (single, None),
        (sequential, None),
        (batch, {"residual": "simplehc"}),
        (batch, {"mixer": "hope", "channel": "cms"}),
        (sequential, {"mixer": "lstm"}),
    ],
)
def test_the_answers_become_likelier(stage, parts, tmp_path):
    base, output = tmp_path / "base", tmp_path / "edited"
    output.mkdir()
    if parts:
        build_model(architecture(layers=1, **parts), 257, 256).save_pretrained(base)
        byte_tokenizer().save_pretrained(base)
    else:
        write_tiny_model(base, num_hidden_layers=2)
    save_records(EDITS, tmp_path)
    options = {"method": Method(name="cms", options={"rank": 4}), "dtype": "float32"}
    options |= {"score_every": None} if stage is sequential else {}
    stage(Recorder(output, tmp_path / "parts"), base, tmp_path, **options)
    pairs = [answer(load_tokenizer(base), edit) for edit in EDITS]
    before = token_likelihoods(load_model(base, dtype="float32"), pairs)
    for records, model in edited_models(output, dtype="float32"):
        after = token_likelihoods(model, pairs)
        assert all(after[x].log_probability > before[x].log_probability for x in records or (0, 1))
