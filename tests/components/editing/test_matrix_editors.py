"""FT-M, LocFT-BF and UltraEdit, against plain loops over Transformers' own forward pass."""

from copy import deepcopy

import pytest
import torch

from retentia.components.data.records import Record
from retentia.components.editing.interface import Bench, Case, Editor
from retentia.components.editing.table import EDITORS
from retentia.components.models.chat import Chat, encode_prompt
from retentia.components.models.delta import merge_delta
from retentia.components.naming import Chosen
from tests.components.training.recorder import Recorder
from tests.tiny import tiny_layout, tiny_model, tiny_tokenizer

TOKENIZER = tiny_tokenizer()
FACTS = [("Who wrote the book?", "a few words"), ("Which river?", "Ur"), ("Name a city", "Orm")]
CASES = [Case(i, Record(*fact)) for i, fact in enumerate(FACTS)]
editors = pytest.mark.parametrize("name", ["ft-m", "locft", "ultraedit"])


def build(name, model=None, **options):
    bench = Bench(model or tiny_model(), TOKENIZER, Recorder())
    return EDITORS.build(Chosen(name, options), Editor, bench)


def taught(editor, *turns):
    for cases in turns:
        merge_delta(editor.bench.model, (change := editor.edit(cases, [])).delta)
        editor.remember(cases, change)
    return editor.bench.model.state_dict()


def answer_loss(model, case):
    """The mean over the answer's tokens, and their number."""
    prompt = encode_prompt(TOKENIZER, Chat.of(case.fact.question))
    reply = TOKENIZER.encode(f"{case.fact.answer}<|im_end|>")
    labels = torch.tensor([[-100] * len(prompt) + reply])
    return model(torch.tensor([prompt + reply]), labels=labels).loss, len(reply)


def fine_tuned(*rounds):
    """Three steps of a new Adam on each list of cases."""
    weight = (model := tiny_model()).model.layers[2].mlp.down_proj.weight
    for cases in rounds:
        optimizer = torch.optim.Adam([weight], 1e-2)
        for _ in range(3):
            optimizer.zero_grad()
            torch.stack([answer_loss(model, case)[0] for case in cases]).mean().backward()
            optimizer.step()
    return model.state_dict()


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=5e-4, rtol=0)


def test_ft_m_trains_one_record_after_another_in_a_batch_as_in_a_sequence():
    expected = fine_tuned(CASES[:1], CASES[1:2])
    for turns in ([CASES[:2]], [CASES[:1], CASES[1:2]]):
        assert_close(taught(build("ft-m", layer=2, lr=1e-2, epochs=3), *turns), expected)


def test_locft_trains_on_all_the_facts_that_stand():
    again = Case(2, Record("who wrote the book", "she"))
    ours = taught(build("locft", layer=2, lr=1e-2, epochs=3), CASES[:2], [again])
    assert_close(ours, fine_tuned(CASES[:2], [again, CASES[1]]))


def test_locft_stops_when_its_batches_are_learned():
    editor = build("locft", layer=2, lr=0.05, batch=2, epochs=60, stop_loss=2)
    taught(editor, CASES)
    assert 1 < editor.bench.reporter.values("epochs")[0] < 60
    assert sum(answer_loss(editor.bench.model, case)[0] for case in CASES) / 3 < 2
    assert (
        not build("locft", layer=2, stop_loss=99).edit(CASES, []).delta["2.down_proj.dense"].any()
    )


def ultraedited(names, lr, *turns):
    """The paper's equations, with the statistics taken anew from every token so far."""
    model, history = tiny_model(), []
    modules = [getattr(layer.mlp, name) for layer in model.model.layers[2:] for name in names]
    for cases in turns:
        rows = {module: [] for module in modules}
        for case in cases:
            seen = {}
            hooks = [
                module.register_forward_hook(lambda m, x, y, seen=seen: seen.update({m: (x[0], y)}))
                for module in modules
            ]
            loss, count = answer_loss(model, case)
            for module, hook in zip(modules, hooks, strict=True):
                x, y = seen[module]
                (error,) = torch.autograd.grad(loss * count, y, retain_graph=True)
                rows[module].append(torch.cat([x, error], -1)[0, -count - 1 : -1].detach().double())
                hook.remove()
        history += [x for own in rows.values() for x in own]
        spread, mean = torch.std_mean(torch.cat(history), dim=0)
        for module, own in rows.items():
            z, width = torch.cat(own), module.in_features
            normal, keys = (z - mean) / spread, z[:, :width]
            values = -lr * normal[:, :width].square().sum(1, keepdim=True) * normal[:, width:]
            shift = torch.linalg.inv(keys.T @ keys + torch.eye(width)) @ keys.T @ values
            module.weight.data += shift.T
    return model.state_dict()


@pytest.mark.parametrize(
    ("matrices", "names"), [("up", ["gate_proj", "up_proj"]), ("down", ["down_proj"])]
)
def test_ultraedit_solves_its_equation_with_the_statistics_of_all_turns(matrices, names):
    options = {"layers": "2:", "matrices": matrices, "lr": 1e-2}
    cases = [Case(0, Record("What is it?", "x y " * 12)), *CASES]  # more tokens than inputs
    expected = ultraedited(names, 1e-2, cases[:2], cases[2:])
    assert_close(taught(build("ultraedit", **options), cases[:2], cases[2:]), expected)
    assert_close(taught(build("ultraedit", turn=2, **options), cases), expected)


def test_ultraedit_keeps_statistics_for_each_width_of_ffn():
    def edited(layers):
        editor = build("ultraedit", tiny_layout("gemma4_text"), layers=layers)
        editor.remember(CASES[:1], editor.edit(CASES[:1], []))
        return editor.edit(CASES[1:], []).delta

    torch.testing.assert_close(edited("all"), edited(":2") | edited("2:"))  # the upper are wider


@editors
@pytest.mark.parametrize(("family", "dtype"), [("gpt2", torch.float32), ("phi3", torch.bfloat16)])
def test_an_edit_lowers_the_answers_loss_and_leaves_no_trace(name, family, dtype):
    model = tiny_model(family).to(dtype)
    weights, before = deepcopy(model.state_dict()), answer_loss(model, CASES[0])[0]
    editor = build(name, model, **({"lr": 5e-3} if name == "ultraedit" else {"epochs": 3}))
    first, second = (editor.edit(CASES[:1], []).delta for _ in range(2))
    torch.testing.assert_close([first, model.state_dict()], [second, weights], atol=0, rtol=0)
    assert not any(module._forward_hooks for module in model.modules())
    merge_delta(model, first)
    assert answer_loss(model, CASES[0])[0] < before - 0.1


@editors
def test_a_mixture_of_experts_is_refused(name):
    with pytest.raises(ValueError, match="mixture of experts"):
        build(name, tiny_model("mixtral"))
