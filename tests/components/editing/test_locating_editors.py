"""ROME, MEMIT and AlphaEdit, against their equations on plain forward passes."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

import pytest
import torch

from retentia.components.data.records import Record
from retentia.components.editing.baselines.alphaedit import AlphaEdit
from retentia.components.editing.baselines.alphaedit_settings import AlphaEditSettings
from retentia.components.editing.baselines.key_statistics import (
    down_projection,
    save_statistics,
    second_moments,
)
from retentia.components.editing.baselines.locating import Poser, Tails, optimise_value, read_heads
from retentia.components.editing.baselines.memit import Memit
from retentia.components.editing.baselines.memit_settings import MemitSettings
from retentia.components.editing.baselines.rome import Rome
from retentia.components.editing.baselines.rome_settings import RomeSettings
from retentia.components.editing.interface import Bench, Case
from retentia.components.models.chat import Chat, encode_prompt
from retentia.components.models.delta import merge_delta, merged
from retentia.components.models.layout import find_layout
from tests.components.editing.librarian import ask, librarian
from tests.components.training.recorder import Recorder
from tests.tiny import tiny_model, tiny_tokenizer

BOOK = Case(0, Record("Who wrote the book Salt?", "M", subject="Salt"))
RIVER = Case(1, Record("Which river flows through Orm?", "T", subject="Orm"))
CORPUS = torch.randint(3, 384, (24, 16), generator=torch.Generator().manual_seed(0)).tolist()
EDITORS = {
    "rome": (Rome, RomeSettings(layer=1)),
    "memit": (Memit, MemitSettings(layers="0:2", preservation=0.01)),
    "alphaedit": (AlphaEdit, AlphaEditSettings(layers="0:2", ridge=0.01)),
}

families = pytest.mark.parametrize("family", ["llama", "gpt2"])
editors = pytest.mark.parametrize("name", EDITORS)
tokenizer = cache(tiny_tokenizer)


@pytest.fixture
def make_bench(tmp_path):
    def make(family="llama", corpus=CORPUS, model=None, **options):
        model = (model or tiny_model(family, **options)).requires_grad_(False)
        moments, _ = second_moments(model, corpus, range(3), lambda *_: None)
        save_statistics(tmp_path, model, moments)
        return Bench(model, tokenizer(), Recorder(), statistics=tmp_path)

    return make


def build(name, bench, **options):
    editor, settings = EDITORS[name]
    return editor(bench, replace(settings, **{"steps": 3} | options))


def watch(model, tokens, layer):
    """The layer's keys, values and output stream in a plain forward pass, each [T, ...]."""
    seen = []
    down, block = down_projection(model, layer).module, find_layout(model).layers[layer]
    with (
        down.register_forward_hook(lambda _, x, y: seen.extend([x[0][0], y[0]])),
        block.register_forward_hook(lambda _, x, y: seen.append(y[0])),
    ):
        model(torch.tensor([tokens]))
    return seen


def at_subject(editor, case, layer):
    rows = editor.poser.pose(case).contexts
    seen = [[x[row.subject] for x in watch(editor.bench.model, row.tokens, layer)] for row in rows]
    return [torch.stack(x).mean(0) for x in zip(*seen, strict=True)]


def corpus_keys(model, layer, corpus=CORPUS):
    prefixes = {}  # a token that opens two texts is one key
    for tokens in corpus:
        for index, key in enumerate(watch(model, tokens, layer)[0]):
            prefixes[tuple(tokens[: index + 1])] = key
    return torch.stack(list(prefixes.values()))


def sought(editor, case, layer, site, value=None):
    stream, fact = at_subject(editor, case, layer)[2], editor.poser.pose(case)
    return optimise_value(editor.bench.model, fact, stream, layer, site, editor.settings, value)


def update(change, layer):
    return change.delta[f"{layer}.down_proj.left"] @ change.delta[f"{layer}.down_proj.right"]


def assert_near(actual, expected, share=5e-3):
    assert (actual - expected).norm() < share * expected.norm()


@families
def test_rome_maps_the_key_to_its_value_with_the_least_change_on_other_keys(make_bench, family):
    rome = build("rome", bench := make_bench(family), damping=1e-9)
    key, value, _ = at_subject(rome, BOOK, 1)
    delta = sought(rome, BOOK, 1, down_projection(bench.model, 1).module, value)
    change = rome.edit([BOOK], [])
    with merged(bench.model, change.delta):
        assert_near(at_subject(rome, BOOK, 1)[1] - value, delta)
    # The least ‖K w‖ with w · k* = 1, from the Lagrange conditions.
    keys, key = corpus_keys(bench.model, 1).double(), key.double()[None]
    system = torch.cat([torch.cat([keys.T @ keys, key.T], 1), torch.cat([key, key[:, :1] * 0], 1)])
    assert_near(update(change, 1), delta[:, None] * torch.linalg.inv(system)[:-1, -1])


def test_rome_edits_a_batch_as_it_does_a_sequence(make_bench):
    rome = build("rome", bench := make_bench())
    together, first = rome.edit([BOOK, RIVER], []), rome.edit([BOOK], [])
    merge_delta(bench.model, first.delta)
    assert_near(update(together, 1), update(first, 1) + update(rome.edit([RIVER], []), 1))


@pytest.mark.parametrize(("family", "scale"), [("llama", 1), ("gpt2", 1), ("granite", 0.25)])
def test_memit_solves_the_normal_equations_for_each_layers_share(make_bench, family, scale):
    bench = make_bench(family, **({"residual_multiplier": scale} if scale != 1 else {}))
    model, cases = bench.model, [BOOK, RIVER]
    memit = build("memit", bench, layers="0:3", preservation=0.5, damping=1e-9)
    block = find_layout(model).layers[2]
    targets = torch.stack([at_subject(memit, x, 2)[2] + sought(memit, x, 2, block) for x in cases])
    preserved = [corpus_keys(model, layer) for layer in range(3)]
    change = memit.edit(cases, [])
    for layer, old in enumerate(preserved):
        keys = torch.stack([at_subject(memit, case, layer)[0] for case in cases])
        missing = targets - torch.stack([at_subject(memit, case, 2)[2] for case in cases])
        moment = 0.5 * old.shape[1] * old.T @ old / len(old)
        share = missing / (3 - layer) / scale
        assert_near(update(change, layer) @ (moment + keys.T @ keys), share.T @ keys)
        merge_delta(model, {k: x for k, x in change.delta.items() if k.startswith(f"{layer}.")})


@families
def test_alphaedit_leaves_the_preserved_texts_as_they_were(make_bench, family):
    bench = make_bench(family, CORPUS[:1])  # 16 keys leave a true null space
    texts = [CORPUS[0], encode_prompt(tokenizer(), Chat.of(BOOK.fact.question))]
    before = [bench.model(torch.tensor([text])).logits for text in texts]
    merge_delta(bench.model, build("alphaedit", bench, threshold=1e-5).edit([BOOK], []).delta)
    kept, edited = (bench.model(torch.tensor([text])).logits for text in texts)
    assert_near(kept, before[0], 1e-3)
    assert (edited - before[1]).norm() > 0.03 * before[1].norm()


@families
def test_alphaedit_solves_the_papers_equation_and_spares_an_earlier_edit(make_bench, family):
    bench, options = make_bench(family), {"layers": "1:2", "ridge": 1e-3, "null_share": 0.25}
    model, first = bench.model, build("alphaedit", bench, **options).edit([BOOK], [])
    resumed, forgetful = (build("alphaedit", bench, **options) for _ in range(2))
    basis = torch.linalg.svd(corpus_keys(model, 1).double()).Vh
    basis = basis[-len(basis) // 4 :]
    merge_delta(model, first.delta)
    resumed.remember([BOOK], first)
    second, careless = (update(editor.edit([RIVER], []), 1) for editor in (resumed, forgetful))

    old, new = (at_subject(resumed, case, 1)[0] for case in (BOOK, RIVER))
    assert (second @ old).norm() < 0.02 * (careless @ old).norm()
    residual = sought(resumed, RIVER, 1, find_layout(model).layers[1]).double()
    projection, old, new = basis.T @ basis, old.double(), new.double()
    ridge = 1e-3 * (new @ projection @ new) * torch.eye(len(new))
    inverse = torch.linalg.inv((old.outer(old) + new.outer(new)) @ projection + ridge)
    assert_near(second, residual.outer(new) @ projection @ inverse)


def test_alphaedit_does_not_preserve_the_edit_that_a_new_one_replaces(make_bench):
    editor = build("alphaedit", make_bench())
    fresh = editor.edit([BOOK], [])
    editor.remember([BOOK], fresh)
    assert torch.equal(update(editor.edit([BOOK], []), 1), update(fresh, 1))


@editors
@pytest.mark.parametrize(
    ("family", "prompt"), [("llama", "chat"), ("gpt2", "bare"), ("gemma2", "bare")]
)
def test_the_edited_model_gives_the_new_answer_and_keeps_another(make_bench, name, family, prompt):
    model, replies = librarian(family, prompt)
    corpus = [*CORPUS, ask(prompt, "Z") + replies["Z"]]
    bench = make_bench(corpus=corpus, model=(model := deepcopy(model)))

    def reply(book):
        tokens = torch.tensor([ask(prompt, book)])
        output = model.generate(tokens, max_new_tokens=len(replies[book]))
        return output[0, tokens.shape[1] :].tolist()

    assert reply("X") == replies["X"]
    editor = build(name, bench, prompt=prompt, prefixes=0, steps=20, stop_loss=0.3)
    merge_delta(model, editor.edit([Case(0, Record("Who wrote X?", "T", subject="X"))], []).delta)
    assert (reply("X"), reply("Z")) == (replies["Y"], replies["Z"])


@families
def test_the_tails_give_the_logits_of_whole_forward_passes(make_bench, family):
    model = (bench := make_bench(family)).model
    fact = Poser(bench, RomeSettings()).pose(Case(0, Record("Is a far?", "It is", subject="a")))
    rows, site = [*fact.contexts, fact.essence], down_projection(model, 2).module
    delta, expected = torch.linspace(-3, 3, 32), []
    for row in rows:
        tokens = torch.tensor([row.tokens + row.target[:-1]])
        added = (torch.arange(tokens.shape[1]) == row.subject)[:, None] * delta
        with site.register_forward_hook(lambda _, x, y, added=added: y + added):
            expected.append(model(tokens).logits[0, len(row.tokens) - 1 :])
    tails = Tails(model, read_heads(model, rows), 2, site)
    for _ in ("with the lower layers", "without them"):
        assert_near(tails.logits(delta), torch.cat(expected), 1e-4)


def test_the_clamp_bounds_the_value_and_a_met_loss_stops_the_search(make_bench):
    site = down_projection((bench := make_bench()).model, 1).module
    clamped, met = build("rome", bench, clamp=0.1), build("rome", bench, stop_loss=99, prefixes=0)
    bound = 0.1 * at_subject(clamped, BOOK, 1)[2].norm()
    assert_near(sought(clamped, BOOK, 1, site).norm(), bound)
    assert not sought(met, BOOK, 1, site).any()


def test_romes_clamp_is_a_multiple_of_the_ffns_own_output(make_bench):
    rome = build("rome", make_bench(), clamp=0.1)
    key, value, stream = at_subject(rome, BOOK, 1)
    assert_near((update(rome.edit([BOOK], []), 1) @ key).norm(), 0.1 * value.norm())
    assert value.norm() < 0.9 * stream.norm()


def test_memit_with_earlier_keys_solves_for_them_too_unless_they_are_replaced(make_bench):
    options = {"layers": "1:2", "preservation": 0.5, "damping": 1e-9, "earlier_keys": True}
    memit = build("memit", bench := make_bench(), **options)
    preserved, first = corpus_keys(bench.model, 1), memit.edit([BOOK], [])
    memit.remember([BOOK], first)
    assert_near(update(memit.edit([BOOK], []), 1), update(first, 1))
    memit.remember([BOOK], first)  # its key counts once
    merge_delta(bench.model, first.delta)
    old, new = (at_subject(memit, case, 1)[0] for case in (BOOK, RIVER))
    residual = sought(memit, RIVER, 1, find_layout(bench.model).layers[1])
    moment = 0.5 * len(new) * preserved.T @ preserved / len(preserved)
    second = update(memit.edit([RIVER], []), 1)
    assert_near(second @ (moment + old.outer(old) + new.outer(new)), residual.outer(new))


@editors
def test_a_model_in_bfloat16_is_left_as_it_was_also_by_an_edit_that_fails(make_bench, name):
    model = (bench := make_bench()).model.bfloat16()
    before = {key: x.clone() for key, x in model.state_dict().items()}
    change = build(name, bench).edit([BOOK, RIVER], [])
    assert all(x.dtype == torch.float32 and x.any() for x in change.delta.values())
    with pytest.raises(FloatingPointError, match="Record 2"):
        build(name, bench, lr=3, weight_decay=3e38).edit([RIVER], [])
    assert all(torch.equal(x, before[key]) for key, x in model.state_dict().items())
    for module in model.modules():
        assert not (module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


@editors
@pytest.mark.parametrize(
    ("fact", "message"),
    [
        (Record("Who wrote Salt?", "M"), "Record 7 has no subject"),
        (Record("Who wrote it?", "M", subject="Salt"), "Record 7: the subject 'Salt' is not in"),
        (Record("Who wrote Salt" + "?" * 2048, "M", subject="Salt"), "Record 7 takes .* window"),
    ],
)
def test_a_record_that_cannot_be_posed_is_refused_by_number(make_bench, name, fact, message):
    with pytest.raises(ValueError, match=message):
        build(name, make_bench()).check(Case(6, fact))


@pytest.mark.parametrize("prompt", ["chat", "bare"])
@pytest.mark.parametrize(
    ("question", "subject", "ending"),
    [("Is Ormond in Orm?", "Orm", "in Orm"), ("Who is ZOË (b. 1)?", "zoë", "is ZOË")],
)
def test_the_key_is_read_where_the_subject_ends(make_bench, prompt, question, subject, ending):
    poser = Poser(make_bench(), RomeSettings(prompt=prompt, prefixes=3))
    rows = poser.pose(Case(0, Record(question, "M", subject=subject))).contexts
    assert len({tuple(row.tokens) for row in rows}) == 4
    assert all(tokenizer().decode(row.tokens[: row.subject + 1]).endswith(ending) for row in rows)


def test_a_subject_that_is_the_first_token_is_read_behind_prefixes_alone(make_bench):
    bench, case = make_bench(), Case(0, Record("Q is", "M", subject="Q"))
    assert len(Poser(bench, RomeSettings(prompt="bare", prefixes=2)).pose(case).contexts) == 2
    with pytest.raises(ValueError, match=r"Record 1: .*first token"):
        Poser(bench, RomeSettings(prompt="bare", prefixes=0)).pose(case)


@editors
def test_statistics_that_do_not_fit_are_refused(make_bench, name):
    bench = make_bench()
    for changes, message in [
        ({"statistics": None}, "uses edit.statistics"),
        ({"model": tiny_model(seed=1)}, "another model.*other weights"),
        ({"model": tiny_model(intermediate_size=40)}, "48 channels, not 40"),
        ({"model": tiny_model("mixtral")}, "mixture of experts"),
    ]:
        with pytest.raises(ValueError, match=message):
            build(name, replace(bench, **changes))
    with pytest.raises(ValueError, match=r"cover layers 0:3.*layer 3"):
        build(name, bench, **({"layer": 3} if name == "rome" else {"layers": "2:"}))


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        (RomeSettings, {"layer": "top"}),
        (RomeSettings, {"lr": float("nan")}),
        (MemitSettings, {"layers": "3-8"}),
        (MemitSettings, {"preservation": 0}),
        (AlphaEditSettings, {"null_share": 2}),
        (AlphaEditSettings, {"prefixes": -1}),
    ],
)
def test_a_bad_setting_is_refused_by_name(settings, options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} "):
        settings(**options)


@editors
def test_an_answer_that_needs_no_value_is_not_called_written(make_bench, name):
    editor = build(name, make_bench(), stop_loss=99, prefixes=0)
    change = editor.edit([BOOK], [])
    editor.remember([BOOK], change)
    assert not change.delta
