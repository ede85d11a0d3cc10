import random

import pytest
import torch

from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.packing import pack_sequences
from tests.tiny import tiny_model

ALTERNATING = {"sliding_window": 3, "layer_types": ["sliding_attention", "full_attention"] * 2}
FAMILIES = {
    "llama": {"mlp_bias": True},
    "mistral": {"sliding_window": 3},
    "qwen2": {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 2},
    "qwen3": {},
    "gemma": {},
    "gemma2": ALTERNATING | {"final_logit_softcapping": 2.0, "attn_logit_softcapping": 0.1},
    "gemma3_text": ALTERNATING,
    "granite": {"logits_scaling": 4.0, "embedding_multiplier": 3.0, "residual_multiplier": 0.5},
    "cohere": {"logit_scale": 0.25},
    "olmo2": {},
    "smollm3": {},
}


def random_sequences(seed):
    """Few distinct tokens, so that there are shared prefixes, repeats and nested sequences."""
    rng = random.Random(seed)
    return [rng.choices([4, 5], k=rng.randint(1, 9)) for _ in range(rng.randint(1, 12))]


@pytest.mark.parametrize("seed", range(40))
def test_each_token_of_a_pack_sees_exactly_its_own_prefix(seed):
    sequences, limit = random_sequences(seed), seed % 20 + 1
    packs = pack_sequences(sequences, limit)
    assert sorted(x for pack in packs for x in pack.members) == list(range(len(sequences)))
    for pack in packs:
        own = [sequences[member] for member in pack.members]
        prefixes = {tuple(x[: i + 1]) for x in own for i in range(len(x))}
        assert len(pack.tokens) == len(prefixes)
        assert len(pack.tokens) <= limit or len(own) == 1
        assert torch.equal(pack.spread([torch.tensor(x) for x in own]), pack.tokens)
        for sequence, nodes in zip(own, pack.nodes, strict=True):
            assert pack.positions[nodes].tolist() == list(range(len(sequence)))
            for index, node in enumerate(nodes):
                seen = pack.sees(node, torch.arange(len(pack.tokens)))
                assert pack.tokens[seen].tolist() == sequence[: index + 1]


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_packed_logits_equal_the_plain_forward_pass(family):
    model = tiny_model(family, **FAMILIES[family])
    decoder = PackedDecoder(model)
    decoder.verify()
    sequences = [[9, 8, 7, 6, 5, 4, 3, 11], [9, 8, 7, 12, 13, 14, 15], [9, 8], [20, 21, 22, 23, 24]]
    (pack,) = pack_sequences(sequences, 100)
    *_, last = decoder.states(pack)
    for member, nodes in zip(pack.members, pack.nodes, strict=True):
        plain = model(torch.tensor([sequences[member]])).logits[0]
        torch.testing.assert_close(decoder.logits(last[nodes]), plain, atol=3e-5, rtol=1e-4)


@pytest.mark.parametrize("seed", range(12))
@torch.no_grad()
def test_random_trees_of_many_blocks_equal_the_plain_forward_pass(seed):
    rng = random.Random(seed)
    model = tiny_model("mistral", sliding_window=rng.choice([None, 7, 40]), num_hidden_layers=2)
    longest = 300 if seed % 3 == 0 else 30  # long rows take the fused kernel
    sequences = [rng.choices(range(4, 99), k=longest)]
    for _ in range(8):
        stem = rng.choice(sequences)[: rng.randrange(longest)]
        sequences.append(stem + rng.choices(range(4, 99), k=rng.randint(1, 20)))
    decoder = PackedDecoder(model)
    (pack,) = pack_sequences(sequences, 1000)
    *_, last = decoder.states(pack)
    for member, nodes in zip(pack.members, pack.nodes, strict=True):
        plain = model(torch.tensor([sequences[member]])).logits[0]
        torch.testing.assert_close(decoder.logits(last[nodes]), plain, atol=3e-5, rtol=1e-4)


def test_a_model_that_only_looks_like_llama_is_refused():
    model = tiny_model()
    model.register_forward_hook(lambda _, inputs, output: setattr(output, "logits", -output.logits))
    with pytest.raises(ValueError, match="Unsupported architecture 'llama': it gives other logits"):
        PackedDecoder(model).verify()
