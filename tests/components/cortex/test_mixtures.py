import copy
from dataclasses import replace

import pytest
import torch

from retentia.components.cortex.distillation import Distillation, collect_delta
from retentia.components.cortex.exposure import report_exposure
from retentia.components.cortex.settings import CortexSettings
from retentia.components.cortex.targets import Lesson, compute_targets
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.delta import merge_delta
from tests.components.cortex.test_distillation import PLAIN, slow_loss
from tests.components.models.test_layouts import random_writes
from tests.tiny import tiny_layout

FACT = Lesson((3, 4, 5, 6), (9, 9, 3, 4, 5, 6), (2, 3), (4, 5), 0)
KEPT = Lesson((3, 4, 12, 13, 14), (3, 4, 12, 13, 14), (4,), (4,), None, "generic")
SETTINGS = CortexSettings(width=2, layers="2:", top_k=8)


def prepared(model, settings):
    decoder = PackedDecoder(model)
    targets = compute_targets(decoder, [FACT, KEPT], settings)
    module = Distillation(decoder, settings, steps=1)
    module.calibrate(targets.values())
    return module, targets


def watch(modules):
    """Each module's last arguments and output."""
    seen = {}
    for module in modules:
        module.register_forward_hook(lambda part, x, y: seen.update({part: (x, y)}))
    return seen


@pytest.mark.parametrize(("experts", "shape"), [("shared", (3, 32)), ("separate", (4, 3, 32))])
@torch.no_grad()
def test_folding_is_exact_for_any_routing_weights_and_a_shared_branch_is_stored_once(
    experts, shape
):
    model = tiny_layout("mixtral")
    writes = random_writes(model, experts=experts)
    torch.manual_seed(0)
    x, chosen, weights = torch.randn(9, 32), torch.randint(4, (9, 2)), 2 * torch.randn(9, 2)
    ffn, delta = model.model.layers[1].mlp.experts, collect_delta(writes)
    expected = writes["1"](ffn, x, chosen, weights)
    assert delta["1.up_proj.channels"].shape == shape
    merge_delta(model, delta)
    torch.testing.assert_close(ffn(x, chosen, weights), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss"])
def test_gradients_of_expert_and_attention_products_equal_those_of_a_merged_model(family):
    settings = replace(PLAIN, attention=True, width=2, activation_checkpointing=True)
    teacher = tiny_layout(family)
    student = copy.deepcopy(teacher)
    module, targets = prepared(teacher, settings)
    generator = torch.Generator().manual_seed(0)
    for parameter in module.parameters():
        parameter.data.normal_(std=0.1, generator=generator)
    module.losses(list(targets.values()))["loss"].backward()
    merge_delta(student, collect_delta(module.writes))
    slow_loss(teacher, student, list(targets), settings).backward()

    write, layer = module.writes["2"], student.model.layers[2]
    down = layer.mlp.experts.down_proj.grad
    for products, name, gradient in [
        (write, "down_proj", down.mT if family == "gpt_oss" else down),
        (write.attention_products, "k_proj", layer.self_attn.k_proj.weight.grad),
    ]:
        expected = gradient @ products.right[name].mT  # W' = W + B A, so dB = dW' Aᵀ
        assert expected.abs().max() > 5e-4
        torch.testing.assert_close(products.left[name].grad, expected, atol=2e-6, rtol=1e-3)


@pytest.mark.parametrize("experts", ["shared", "separate"])
@torch.no_grad()
def test_the_silence_penalty_is_the_share_of_the_stream_that_the_folded_write_adds(experts):
    model = tiny_layout("granitemoe")
    module, _ = prepared(model, replace(SETTINGS, layers="2:3", experts=experts))
    assert module.writes["2"].basis is not None
    torch.nn.init.normal_(module.writes["2"].down)
    penalty, layer = module.silence(0), model.model.layers[2]
    seen, tokens = watch([layer]), torch.tensor([KEPT.student])
    model(tokens)
    before = seen[layer][1]
    merge_delta(model, collect_delta(module.writes))
    model(tokens)
    expected = ((seen[layer][1] - before).norm(dim=-1) / before.norm(dim=-1)).mean()
    assert penalty.item() == pytest.approx(expected.item(), rel=1e-3)


@pytest.mark.parametrize("changes", [{}, {"pack_tokens": 4, "activation_checkpointing": True}])
def test_exposure_counts_the_routes_of_a_plain_forward_pass_however_it_is_packed(changes):
    model = tiny_layout("mixtral")
    module, targets = prepared(model, replace(SETTINGS, **changes))
    batch = [FACT, KEPT, FACT]
    for _ in range(2):
        module.losses([targets[lesson] for lesson in batch])["loss"].backward()
        module.exposure.end_step()
    routers = {layer: model.model.layers[layer].mlp.gate for layer in (2, 3)}
    seen, expected = watch(routers.values()), {"2": 0, "3": 0}
    for lesson in batch * 2:
        model(torch.tensor([lesson.student]))
        for layer, router in routers.items():
            chosen = seen[router][1][2][list(lesson.student_positions) if layer == 3 else ...]
            routed = chosen.flatten().bincount(minlength=4).tolist()
            expected[str(layer)] += torch.tensor([*routed, len(chosen)])
    torch.testing.assert_close(module.exposure.counts(), expected)


@pytest.mark.parametrize(
    ("experts", "exposures", "summary"),
    [("separate", [599, 1, 0, 600], [4, 2, 300, 0]), ("shared", [600] * 4, [1, 0, 600, 600])],
)
def test_the_report_counts_branches_under_a_hundredth_of_the_mean(experts, exposures, summary):
    counts = {"7": torch.tensor([599, 1, 0, 600, 600])}
    samples, metrics = report_exposure(replace(SETTINGS, experts=experts), [(None, counts)])
    assert [sample["exposure"] for sample in samples] == exposures
    assert list(metrics.values()) == summary
