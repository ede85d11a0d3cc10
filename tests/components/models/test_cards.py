"""A model on two stand-in cards, against the same model on the CPU."""

import pkgutil
from copy import deepcopy
from dataclasses import replace

import pytest
import torch

from retentia.components.data.examples import Example
from retentia.components.data.records import Record
from retentia.components.editing.baselines.key_statistics import (
    sample_texts,
    save_statistics,
    second_moments,
)
from retentia.components.editing.baselines.mend_network import save_hypernetwork
from retentia.components.editing.baselines.mend_settings import HypernetworkSettings
from retentia.components.editing.baselines.mend_training import train_hypernetwork
from retentia.components.editing.baselines.reading import Text, read_lower_layers
from retentia.components.editing.interface import Case
from retentia.components.editing.protocols import EditLog, attempt, load_bench
from retentia.components.editing.table import ENTRIES
from retentia.components.models import memory
from retentia.components.models.chat import Chat
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.delta import merge_delta
from retentia.components.models.folder import load_model, save_edited
from retentia.components.models.generation import Request, generate
from retentia.components.models.likelihood import encode_pair, token_likelihoods
from retentia.components.models.prefill import reading_path
from tests.cards import CARD, two_cards
from tests.components.models.test_generation import TOKENIZER, random_requests
from tests.components.models.writes import channels, products
from tests.tiny import ARCHITECTURES, write_tiny_model

PAIRS = [([5, 6, *range(n, 2 * n)], [7, n]) for n in range(8, 24)]
QUICK = ("structural", "synaptic", "keyed", "rome", "wise")
REQUESTS = random_requests(0, 4) + random_requests(1, 4, temperature=1.0)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("base"), tie_word_embeddings=True)


def results(model, requests=REQUESTS):
    scores = [x.log_probability for x in token_likelihoods(model, PAIRS)]
    return generate(model, TOKENIZER, requests), scores


@pytest.mark.filterwarnings("error:.*device_map keys.*weight")
@pytest.mark.parametrize(
    "family",
    ["llama", "gpt2", "mixtral", "mistral3"]
    + [pytest.param(x, marks=pytest.mark.slow) for x in ("qwen3_5", "llama4", "gemma4")],
)
def test_an_edited_model_on_two_cards_replies_and_scores_as_on_one(tmp_path, family):
    options = deepcopy(ARCHITECTURES[family])
    model = load_model(original := write_tiny_model(tmp_path / "base", family, **options))
    save_edited(tmp_path / "edited", original, [(None, products(model, 3) | channels(model, 0))])
    replies, scores = results(model := load_model(tmp_path / "edited"))
    paths = reading_path(model), PackedDecoder(model).path
    with two_cards() as cards:
        spread = load_model(tmp_path / "edited", device=CARD)
        assert (
            max(cards.used) < (0.8 if family == "llama4" else 0.75) * model.get_memory_footprint()
        )
        assert results(spread) == (replies, pytest.approx(scores, abs=1e-4))
        assert (reading_path(spread), PackedDecoder(spread).path) == paths


def test_a_model_larger_than_a_card_loads_on_two(base):
    with two_cards(cap=0.9 * load_model(base).get_memory_footprint()):
        assert len({x.device for x in load_model(base, device=CARD).parameters()}) == 2
        with pytest.raises(torch.OutOfMemoryError):
            load_model(base, device=f"{CARD}:1")


def test_a_card_is_waited_for_once_in_eight_tokens(base):
    requests = [replace(x, max_tokens=32, stop=lambda text: len(text) > 60) for x in REQUESTS]
    expected = generate(load_model(base), TOKENIZER, requests)
    with two_cards() as cards:
        model = load_model(base, device=CARD)
        generate(model, TOKENIZER, [Request(Chat.of("Who?"), 1)])
        cards.waits = 0
        assert generate(model, TOKENIZER, requests) == expected
    assert cards.waits == 4


def test_a_batch_is_as_large_as_the_free_memory_allows(base):
    requests, rows = [Request(Chat.of("Who?"), 1)] * 300, []
    with two_cards() as cards:
        model = load_model(base, device=CARD)
        model.lm_head.register_forward_hook(lambda _, x, y: rows.append(len(y)))
        generate(model, TOKENIZER, requests)
        assert max(rows) == 300
        cards.cap, rows[:] = 2**23, []
        generate(model, TOKENIZER, requests)
        assert max(rows) == 64 and not cards.refusals


def test_work_that_runs_out_of_memory_goes_on_in_halves(base, monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda _: 2**23)  # another process then takes it
    monkeypatch.setattr(memory.gc, "collect", lambda: None)
    replies, scores = results(load_model(base))
    with two_cards() as cards:
        model = load_model(base, device=CARD)
        cards.cap = max(cards.used) + 150_000
        assert generate(model, TOKENIZER, REQUESTS) == replies and cards.refusals
        cards.refusals = 0
        assert results(model, [])[1] == pytest.approx(scores, abs=1e-4) and cards.refusals
        cards.cap = max(cards.used)
        with pytest.raises(torch.OutOfMemoryError):
            generate(model, TOKENIZER, REQUESTS)


def test_an_editors_reading_and_sampling_go_on_in_halves_with_the_same_result(base, monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda _: 2**23)
    monkeypatch.setattr(memory.gc, "collect", lambda: None)
    texts = [Text(range(n, n + 20), [7]) for n in range(5, 25)]

    def read(model):
        found = read_lower_layers(PackedDecoder(model), texts, 1)
        return torch.cat([x.below.cpu() for x in found])

    expected = read(model := load_model(base)), sample_texts(model, TOKENIZER, 40, 3, seed=0)
    with two_cards() as cards:
        model = load_model(base, device=CARD)
        cards.cap = max(cards.used) + 180_000
        assert read(model).allclose(expected[0], atol=1e-4) and cards.refusals
        cards.refusals = 0
        assert sample_texts(model, TOKENIZER, 40, 3, seed=0) == expected[1] and cards.refusals


def test_channels_are_trained_through_an_activation_with_weights_on_another_card(tmp_path):
    expected = taught(base := write_tiny_model(tmp_path, "apertus"), tmp_path, "structural", "cpu")
    with two_cards():
        assert taught(base, tmp_path, "structural", CARD) == pytest.approx(expected, abs=1e-3)


def taught(base, scratch, name, device):
    asked, reply = [Chat.of("Who wrote the book?"), Chat.of("Whose book?")], "Mi<|im_end|>"
    examples = [Example(x, Chat.of(f"Mi! {x.user}"), reply, 0, given=x is asked[0]) for x in asked]
    case = Case(0, Record(asked[0].user, "Mi", subject="book", context="Mi"), tuple(examples))
    generic = [Example(x, x, "Ur", None, "generic") for x in map(Chat.of, ["Where?", "How many?"])]
    bench, entry = (
        load_bench(base, "float32", EditLog(device), 0, generic, scratch, scratch),
        ENTRIES[name],
    )
    if "statistics" in entry.inputs:
        corpus = torch.arange(5, 305).view(3, -1).tolist()
        moments, _ = second_moments(bench.model, corpus, range(4), lambda *_: None)
        save_statistics(scratch, bench.model, moments)
    if "hypernetwork" in entry.inputs:
        # Over all records the centred factors sum to zero, and Adam would blow up the rounding.
        records = [Record(f"Who is {n}?", "Ur") for n in range(4)]
        briefly = HypernetworkSettings(steps=2, edit_batch=2, most_edits=2)
        network = train_hypernetwork(
            bench.model, TOKENIZER, records, ["Where?"], briefly, EditLog(device)
        )
        save_hypernetwork(scratch, network, bench.model, [])
    editor, settings, *rehearser = map(
        pkgutil.resolve_name, filter(None, (entry.code, entry.settings, entry.rehearser))
    )
    brief = {"steps": 2, "epochs": 2, "stop_loss": 0, "cut_below": 0, "tag_steps": 4}
    brief |= {"layer": 2, "layers": "2:3", "attention": True}  # on the second card
    options = {key: x for key, x in brief.items() if key in settings.__dataclass_fields__}
    editor = editor(bench, settings(**options), *rehearser)
    change, _ = attempt(editor, [case], generic)
    assert change.delta
    merge_delta(bench.model, change.delta, even=False)
    editor.remember([case], change)
    (score,) = token_likelihoods(bench.model, [encode_pair(TOKENIZER, asked[0], "Mi")])
    return score.log_probability


@pytest.mark.parametrize(
    "name", [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in ENTRIES]
)
def test_an_editor_teaches_on_two_cards_what_it_teaches_on_one(base, tmp_path, name):
    expected = taught(base, tmp_path, name, "cpu")
    with two_cards():
        assert taught(base, tmp_path, name, CARD) == pytest.approx(expected, abs=1e-3)
