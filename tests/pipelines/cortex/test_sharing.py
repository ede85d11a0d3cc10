"""Trials in one store share what the frozen model gives, and each keeps its own result."""

from dataclasses import replace
from itertools import count

import pytest
import torch
from safetensors.torch import load_file

from retentia.components.cortex import background, targets
from retentia.components.cortex.settings import CortexSettings
from retentia.components.cortex.targets import Lesson, cached_targets, compute_targets
from retentia.components.data.edits import save_records
from retentia.components.data.examples import Example, save_examples
from retentia.components.data.records import Record
from retentia.components.models.chat import Chat
from retentia.components.models.decoder import PackedDecoder
from retentia.components.training.tensor_cache import TensorCache
from retentia.pipelines.cortex.consolidate import consolidate
from retentia.pipelines.edit.batch import batch
from retentia.pipelines.edit.sequential import sequential
from retentia.pipelines.edit.single import single
from retentia.pipelines.method import Method
from tests.components.training.checkpoints import attempt
from tests.pipelines.cortex.test_consolidate import GENERIC, fact
from tests.tiny import LAYOUTS, tiny_model, write_tiny_model

FACTS = [fact(0, "Who wrote the book?", "Ann"), fact(1, "Which river?", "Oz")]
CHATS = [Chat.of(f"Who is {number}?") for number in range(12)]  # more than the steps draw
NEARBY = [Example(chat, chat, "Bo", i % 2, "nearby") for i, chat in enumerate(CHATS)]
OPTIONS = {"steps": 3, "nearby_batch": 2, "layers": "2:", "width": 2}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("base"))


@pytest.fixture
def trial(base, tmp_path, monkeypatch):
    """Gives a stage's deltas, and how many passes of the frozen model came before its steps."""
    passes, names = [], count()

    def counted(function):
        return lambda *given: passes.append(function) or function(*given)

    monkeypatch.setattr(targets, "_teach", counted(targets._teach))
    monkeypatch.setattr(background, "_read_background", counted(background._read_background))

    def trial(stage=consolidate, *, store="sweep", model=base, facts=FACTS, **options):
        (inputs := tmp_path / str(next(names))).mkdir()
        save_records([Record(x.student.user, x.answer) for x in facts], inputs)
        save_examples(facts + NEARBY + GENERIC, inputs)
        ctx, _ = attempt(tmp_path / (store or "unused"))
        if store is None:  # as in a notebook, where nothing is stored
            monkeypatch.setattr(TensorCache, "get", lambda _, compute, *ingredients: compute())
        passes.clear()
        if stage is consolidate:
            stage(ctx, model, inputs, **OPTIONS | options)
        else:
            method = Method(name="lora-kl", options=OPTIONS | {"lr": options.pop("lr")})
            stage(ctx, model, inputs, inputs, method=method, **options)
        return [load_file(file) for file in sorted(ctx.output.glob("delta*"))], len(passes)

    return trial


def same(first, second):
    pairs = list(zip(first, second, strict=True))
    return bool(pairs) and all(x[name].equal(y[name]) for x, y in pairs for name in x | y)


@pytest.mark.parametrize(
    ("family", "options"),
    [("llama", {}), ("llama", {"write": "synaptic", "alpha": 1}), ("mixtral", {"layers": "all"})],
)
def test_another_rate_width_and_seed_asks_no_teacher_and_equals_a_separate_run(
    trial, tmp_path, family, options
):
    options = options | {"model": write_tiny_model(tmp_path / "base", family, **LAYOUTS[family])}
    first, _ = trial(**options)
    assert not same(first, trial(**options, seed=1)[0])
    options |= {"lr": 0.03, "width": 3, "seed": 2}
    (shared, passes), (separate, own) = trial(**options), trial(**options, store="separate")
    assert passes == 0 < own
    assert same(shared, separate)
    torch.testing.assert_close(shared, trial(**options, store=None)[0])


@pytest.mark.parametrize("stage", [batch, single, sequential])
def test_each_protocol_shares_only_what_the_original_model_gives(trial, stage):
    options = {"score_every": None} if stage is sequential else {}
    trial(stage, lr=0.3, **options)
    options |= {"lr": 0.01, "seed": 1}
    (shared, passes), (separate, own) = (trial(stage, store=x, **options) for x in ("sweep", None))
    torch.testing.assert_close(shared, separate)
    assert passes == (own - 1 if stage is sequential else 0)  # there, only the generic examples'


def test_another_model_format_rehearsal_or_range_of_layers_is_served_nothing_stale(trial, tmp_path):
    trial()
    changes = [
        {"model": write_tiny_model(tmp_path / "other", initializer_range=0.1)},
        {"dtype": "bfloat16"},
        {"facts": [FACTS[0], replace(FACTS[1], teacher=Chat.of("It is Oz. Which river?"))]},
        {"layers": "2:3"},
        {"nearby_batch": 1},
    ]
    for number, change in enumerate(changes):
        shared, separate = (trial(**change, store=x)[0] for x in ("sweep", f"alone{number}"))
        torch.testing.assert_close(shared, separate)


def test_stored_targets_are_the_teachers_under_every_setting_that_it_reads(tmp_path):
    decoder, cache = PackedDecoder(tiny_model()), TensorCache(attempt(tmp_path)[0].memo)
    lessons = [Lesson((1, 2, 3), (4, 1, 2, 3), (1, 2), (2, 3)), Lesson((1, 5), (1, 5), (1,), (1,))]
    changes = [{}, {"temperature": 2}, {"top_k": 3}, {"renormalise": True}, {"alpha": 0.5}]
    for change in [*changes, {"fit": "both"}, {"layers": "1:2"}, {"layers": "all"}]:
        settings = CortexSettings(**change)
        found = cached_targets(cache, decoder, lessons, settings)
        for lesson, target in compute_targets(decoder, lessons, settings).items():
            own, expected = (vars(x) | {"lesson": None} for x in (found[lesson], target))
            torch.testing.assert_close(own, expected, rtol=0, atol=0)


def test_a_result_above_the_limit_is_not_stored(tmp_path):
    ctx, _ = attempt(tmp_path)
    for size in (2, 3):
        found = TensorCache(ctx.memo, 8).get(lambda size=size: {"x": torch.ones(size)}, size)
        assert found["x"].tolist() == [1] * size
    assert [ctx.memo(size).done for size in (2, 3)] == [True, False]


def test_of_two_trials_that_compute_at_once_both_take_what_was_stored_first(tmp_path):
    slow, quick = (TensorCache(attempt(tmp_path)[0].memo) for _ in range(2))

    def overtaken():
        return {"x": quick.get(lambda: {"x": torch.ones(1)}, "key")["x"] + 1}

    assert slow.get(overtaken, "key")["x"].item() == 1
    assert len(list(tmp_path.rglob("*.safetensors"))) == 1
