"""Each method against a plain computation of the same thing."""

import copy

import numpy
import pytest
import torch
from scipy.spatial.distance import mahalanobis

from retentia.components.backbone.conversion import convert
from retentia.components.backbone.model import build_model
from retentia.components.corpus.vocabularies import byte_tokenizer
from retentia.components.incremental.intents import Labelled
from retentia.components.incremental.interface import Answer, Classifier, scores
from retentia.components.incremental.table import METHODS
from retentia.components.models.delta import merged
from retentia.components.models.generation import Reply
from retentia.components.naming import Chosen
from retentia.components.streaming.level_settings import ConversionSettings
from retentia.pipelines.data.intents import intents
from retentia.pipelines.eval.class_incremental import MethodChoice, class_incremental
from tests.backbones import architecture
from tests.pipelines.lessons import Recorder
from tests.tiny import tiny_model, tiny_tokenizer

TOKENIZER = tiny_tokenizer()
FIRST = [Labelled("the river", "a"), Labelled("a city", "a b"), Labelled("Who wrote", "a")]
SECOND = [Labelled("the book", "c"), Labelled("How many", "c")]
TEXTS, LABELS = [x.text for x in FIRST + SECOND], ["a", "a b", "c"]


def build(name, window=2048, **options):
    model = tiny_model(num_hidden_layers=2, max_position_embeddings=window)
    return METHODS.build(Chosen(name, options), Classifier, model, TOKENIZER, 0)


def loss(model, text, label, prompt=""):
    given = TOKENIZER.encode(f"{prompt}Text: {text}\nIntent:")
    tokens = torch.tensor([given + TOKENIZER.encode(f" {label}\n")])
    found = model(tokens).logits[0, len(given) - 1 : -1]
    return torch.nn.functional.cross_entropy(found, tokens[0, len(given) :], reduction="sum")


def likeliest(model, prompt=""):
    return [min(LABELS, key=lambda label: loss(model, text, label, prompt)) for text in TEXTS]


def test_forgetting_is_the_mean_fall_from_each_earlier_group_s_best():
    right = [[2], [4, 3], [1, 4, 2]]  # of 4, by round and group
    rounds = [
        [Answer(0, g, "", "a", "ab"[i >= n]) for g, n in enumerate(row, 1) for i in range(4)]
        for row in right
    ]
    by_group = {"accuracy_group1": 0.25, "accuracy_group2": 1, "accuracy_group3": 0.5}
    assert scores(rounds) == {"accuracy": 7 / 12, "forgetting": (0.75 - 0.25) / 2} | by_group
    assert "forgetting" not in scores(rounds[:1])


@pytest.mark.parametrize("periods", [[8], [4, 16]])
def test_hope_answers_as_its_merged_offsets_do_and_learns_nothing_from_queries(periods):
    hope = build("hope", periods=periods, layers=":", rate=1)
    before = sum(loss(hope.model, x.text, x.label) for x in FIRST + SECOND)
    hope.learn(FIRST * 3)
    hope.learn(SECOND)
    delta = hope.learner.delta()
    found = hope.classify(TEXTS, LABELS)
    assert all(torch.equal(x, delta[name]) for name, x in hope.learner.delta().items())
    with merged(hope.model, delta) as model:
        assert found == likeliest(model)
        assert sum(loss(model, x.text, x.label) for x in FIRST + SECOND) < before / 2


@pytest.mark.parametrize(("options", "lines"), [({}, 5), ({"prompt_tokens": 52}, 3)])
def test_icl_shows_every_class_before_any_twice(options, lines, monkeypatch):
    icl, asked = build("icl", **options), []
    monkeypatch.setattr(icl, "likeliest", lambda x: asked.extend(x) or Classifier.likeliest(icl, x))
    icl.learn(FIRST)
    icl.learn(SECOND)
    assert icl.classify(TEXTS, LABELS) == likeliest(icl.model, prompt := asked[0][0])
    assert prompt.count("Text:") == lines and all(f"Intent: {x}\n" in prompt for x in LABELS)


def test_icl_leaves_room_in_the_window():
    (icl := build("icl", window=64)).learn(FIRST + SECOND)
    assert len(icl.classify(TEXTS, LABELS)) == 5


def test_ewc_equals_adam_on_the_penalised_loss():
    ewc = build("ewc", layers="1:", strength=30, lr=1e-2, epochs=3, batch=8)
    model, earlier = copy.deepcopy(ewc.model), []
    weights = dict(model.model.layers[1].mlp.named_parameters())
    for group in (FIRST, SECOND, FIRST[:1]):
        ewc.learn(group)
        optimizer = torch.optim.Adam(weights.values(), 1e-2)
        for _ in range(3):
            optimizer.zero_grad()
            penalty = sum((fisher * (x - old) ** 2).sum() for x, old, fisher in earlier)
            fit = sum(loss(model, x.text, x.label) for x in group) / len(group)
            (fit + 30 / 2 * penalty).backward()
            optimizer.step()
        for weight in weights.values():
            each = [torch.autograd.grad(loss(model, x.text, x.label), weight)[0] for x in group]
            earlier.append((weight, weight.detach().clone(), torch.stack(each).square().mean(0)))
    for name, weight in weights.items():
        original = ewc.model.get_parameter(f"model.layers.1.mlp.{name}")
        found = original + ewc.offsets[f"offset.1.{name.removesuffix('.weight')}"]
        torch.testing.assert_close(found, weight, atol=2e-4, rtol=0)
    assert ewc.classify(TEXTS, LABELS) == likeliest(model)


def test_inca_shortlists_by_scipy_s_mahalanobis_distance(monkeypatch):
    def words_as_tags(model, tokenizer, requests):
        texts = (x.prompt.user.split("\n")[-2].removeprefix("Text: ") for x in requests)
        return [Reply(text.replace(" ", ", ") + "\nmore", (), "") for text in texts]

    monkeypatch.setattr("retentia.components.incremental.inca.generate", words_as_tags)
    inca = build("inca", shortlist=1, shrinkage=0.5)
    inca.learn(FIRST)
    inca.learn(SECOND)
    tags = [x.numpy() for x in inca.embed_tags(TEXTS)]
    assert [len(x) for x in tags] == [2] * 5
    classes = [numpy.concatenate([tags[x] for x in own]) for own in ([0, 2], [1], [3, 4])]
    shared = numpy.mean([numpy.cov(x.T, ddof=0) for x in classes], axis=0)
    inverse = numpy.linalg.inv(shared / 2 + numpy.trace(shared) / 64 * numpy.eye(32))
    expected = numpy.array(
        [
            [numpy.mean([mahalanobis(x, y.mean(0), inverse) for x in t]) for y in classes]
            for t in tags
        ]
    )
    numpy.testing.assert_allclose(inca.distances(TEXTS, LABELS), expected, atol=1e-6)
    assert inca.classify(TEXTS, LABELS) == [LABELS[x] for x in expected.argmin(1)]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("hope", {"prompt_tokens": 100}),
        ("ewc", {}),
        ("inca", {"tag_tokens": 1, "summary_tokens": 1}),
    ],
)
def test_the_stage_runs_a_model_that_has_its_own_levels(name, options, tmp_path):
    parts = architecture(layers=1, channel=("cms", {"periods": [64]}))
    build_model(parts, 257, 256).save_pretrained(tmp_path)
    byte_tokenizer().save_pretrained(tmp_path)
    ctx, method = Recorder(tmp_path, tmp_path), MethodChoice(name=name, options=options)
    intents(ctx, groups=2, classes=2, examples=1, tests=1)
    class_incremental(ctx, tmp_path, tmp_path, method=method, dtype="float32")
    assert [(x["after"], x["group"]) for x in ctx.samples] == [(1, 1), (2, 1), (2, 2)]
    assert ctx.metrics["forgetting"] == 1 - ctx.samples[1]["right"]
    assert "CMS of its own" in ctx.notes[0]


def test_a_converted_model_scores_short_and_long_texts_as_it_reads_them():
    classifier = build("icl")
    plain = copy.deepcopy(classifier.model)
    examples = [Labelled(text, "a b") for text in ("a", "the river", "the river " * 4, "a city")]
    pairs = list(map(classifier.encode, examples))
    period = sum(map(len, pairs[1])) - 1
    convert(classifier.model, ConversionSettings(periods=(period,), rate=5))
    found = classifier._log_probabilities(pairs)
    with torch.no_grad():
        read, frozen = (
            [-float(loss(model, x.text, x.label)) for x in examples]
            for model in (classifier.model, plain)
        )
    assert found == pytest.approx(read, abs=1e-4)
    assert found[2] != pytest.approx(frozen[2], abs=1e-2)
