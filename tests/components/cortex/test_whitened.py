import pytest
import torch

from retentia.components.cortex.consolidation_settings import ConsolidationSettings
from retentia.components.cortex.whitened import PACE, WhitenedWrite
from tests.tiny import tiny_model


@pytest.mark.parametrize("tokens", [5, 200])
def test_the_delta_is_the_trained_function_in_whitened_coordinates(tokens):
    torch.manual_seed(tokens)
    ffn = tiny_model().model.layers[0].mlp
    write = WhitenedWrite(ffn, ConsolidationSettings(width=3))
    first, later = torch.randn(1, tokens, 32) + 3, torch.randn(1, 7, 32)
    assert torch.equal(write(ffn, first), ffn(first))
    torch.nn.init.normal_(write.down)

    moments = first[0].double().T @ first[0].double()
    values, vectors = torch.linalg.eigh(moments / moments.diag().mean() + torch.eye(32))
    basis = (vectors * values.rsqrt() @ vectors.T).float()
    basis /= (first @ basis).square().mean().sqrt()
    gate, up, down = (write.delta()[f"{name}_proj.channels"] for name in ("gate", "up", "down"))
    torch.testing.assert_close(torch.cat([gate, up]), PACE * write.gate_up @ basis)
    merged = ffn(later) + (ffn.act_fn(later @ gate.T) * (later @ up.T)) @ down.T
    torch.testing.assert_close(write(ffn, later), merged)
