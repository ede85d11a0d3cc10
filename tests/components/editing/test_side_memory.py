import copy

import pytest
import torch

from retentia.components.editing.baselines.side_memory import (
    side_delta,
)
from retentia.components.models import prefill
from retentia.components.models.attachments import choose_routes, find_attachment
from retentia.components.models.chat import Chat, encode_prompt
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.delta import merge_delta, merged
from retentia.components.models.generation import Request, generate
from retentia.components.models.layout import find_layout
from tests.tiny import tiny_layout, tiny_model, tiny_tokenizer

LAYER = 2
TOKENIZER = tiny_tokenizer()
QUESTIONS = ["Who?", "Who wrote the book?", "Which river flows?", "Why not", "When did it begin?"]
PROMPTS = [encode_prompt(TOKENIZER, Chat.of(question)) for question in QUESTIONS]
PREAMBLE = TOKENIZER.encode(
    "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n<|im_start|>user\n"
)
ZERO = torch.zeros(32, 48)
OFFSET = torch.randn(32, 48, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def logits(model, prompt):
    return model(torch.tensor([prompt])).logits[0]


def split(model):
    """A delta that routes two of the prompts, those routes, and the model with the side weights."""
    seen, side = [], copy.deepcopy(model)
    down = find_layout(model).projections(LAYER)["down_proj"].module
    with down.register_forward_hook(lambda _, x, y: seen.append(x[0][0, len(PREAMBLE) :])):
        for prompt in PROMPTS:
            logits(model, prompt)
    indicators = torch.stack([(a @ OFFSET.T).norm(dim=1).mean() for a in seen])
    threshold = float(indicators.sort().values[2:4].mean())
    find_layout(side).projections(LAYER)["down_proj"].weight.detach().add_(OFFSET)
    delta = side_delta(LAYER, ZERO, OFFSET, threshold, PREAMBLE)
    return delta, (indicators > threshold).tolist(), side


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma3"])
def test_a_query_gets_exactly_the_main_memory_or_else_the_side_one(family):
    model = tiny_layout(family, **({"n_inner": 48} if family == "gpt2" else {}))
    delta, routes, side = split(model)
    before = [logits(model, prompt) for prompt in PROMPTS]
    merge_delta(model, delta)
    assert choose_routes(model, PROMPTS) == routes
    for prompt, route, original in zip(PROMPTS, routes, before, strict=True):
        assert torch.equal(logits(model, prompt), original) != route
        if route:
            torch.testing.assert_close(
                logits(model, prompt), logits(side, prompt), atol=1e-4, rtol=0
            )


def test_each_reply_keeps_the_route_of_its_own_prompt_in_any_batch(monkeypatch):
    monkeypatch.setattr(prefill, "CHUNK", 7)
    model = tiny_model()
    delta, routes, side = split(model)
    requests = [Request(Chat.of(question), 10) for question in QUESTIONS]
    replies = [generate(x, TOKENIZER, requests) for x in (model, side)]
    assert all(main != other for main, other in zip(*replies, strict=True))
    expected = [replies[route][index] for index, route in enumerate(routes)]
    merge_delta(model, delta)
    assert generate(model, TOKENIZER, requests) == expected
    assert [generate(model, TOKENIZER, [request])[0] for request in requests] == expected

    padded = TOKENIZER.pad({"input_ids": PROMPTS}, padding_side="left", return_tensors="pt")
    written = model.generate(**padded, max_new_tokens=10, do_sample=False)[:, -10:].tolist()
    for row, reply in zip(written, expected, strict=True):
        assert tuple(row[: len(reply.tokens)]) == reply.tokens


def test_a_later_delta_holds_only_what_changed_and_a_block_undoes_it():
    model, later = tiny_model(), OFFSET.clone()
    later[3, 5:7] = 9
    original = logits(model, PROMPTS[0])
    with merged(model, side_delta(LAYER, ZERO, OFFSET, 0.0, PREAMBLE)):
        first = logits(model, PROMPTS[0])
        second = side_delta(LAYER, OFFSET, later, 1.0, PREAMBLE)
        assert second["side.values"].tolist() == [9, 9]
        with merged(model, second):
            assert torch.equal(find_attachment(model).offset, later)
        assert torch.equal(logits(model, PROMPTS[0]), first)
        assert torch.equal(logits(copy.deepcopy(model), PROMPTS[0]), first)
    assert torch.equal(logits(model, PROMPTS[0]), original)
    assert not any(x._forward_hooks or x._forward_pre_hooks for x in model.model.layers.modules())
    assert find_attachment(model) is None and not model.model._forward_pre_hooks


def test_packed_training_on_a_side_memory_is_refused():
    model = tiny_model()
    merge_delta(model, side_delta(LAYER, ZERO, OFFSET, 0.0, PREAMBLE))
    with pytest.raises(ValueError, match="routes whole prompts"):
        PackedDecoder(model).verify()


@pytest.mark.parametrize(
    ("delta", "message"),
    [
        (side_delta(9, ZERO, OFFSET, 0.0, []), "no dense FFN in layer 9"),
        (side_delta(1, ZERO, OFFSET, 0.0, []), "holds one side memory"),
        (side_delta(LAYER, ZERO[:8], OFFSET[:8], 0.0, []), "another size"),
        ({"side.layer": torch.tensor(LAYER)}, "'side.entries' is missing"),
    ],
)
def test_a_delta_that_does_not_fit_is_refused(delta, message):
    model = tiny_model()
    merge_delta(model, side_delta(LAYER, ZERO, OFFSET, 0.0, PREAMBLE))
    with pytest.raises(ValueError, match=message):
        merge_delta(model, delta)
