"""Training steps of Hope and Titans, beside their public ports and beside a Transformer.

    python benchmarks/hope.py peers
    python benchmarks/hope.py lengths --lengths 1024 4096 16384

A step is one forward and one backward pass in float32. The forms take turns, and times are medians.
`titans-pytorch`, `nested-learning` and `flash-linear-attention` are timed where they are installed.
"""

import argparse
from functools import partial
from importlib.util import find_spec

import torch
from measuring import Step, describe, median_seconds, peak_bytes
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from retentia.components.backbone.architecture import Architecture
from retentia.components.backbone.interface import Reading
from retentia.components.backbone.model import RetentiaForCausalLM, build_model
from retentia.components.naming import Chosen

VOCABULARY = 256
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
Sizes = argparse.Namespace


def ours(sizes: Sizes, mixer: str, cms: bool = False, **options: object) -> RetentiaForCausalLM:
    chunk = {} if mixer == "attention" else {"chunk": sizes.chunk}
    architecture = Architecture(
        sizes.width,
        sizes.layers,
        mixer=Chosen(mixer, {"heads": sizes.heads, **chunk, **options}),
        channel=Chosen("cms", {"periods": sizes.periods}) if cms else Chosen("swiglu"),
    )
    return build_model(architecture, VOCABULARY).to(DEVICE)


def step(model: nn.Module, tokens: Tensor) -> tuple[Tensor, ...]:
    model.zero_grad()
    model(tokens, labels=tokens).loss.backward()
    return ()


def layer_step(output: Tensor) -> tuple[Tensor, ...]:
    output.square().mean().backward()
    return ()


def titans_steps(sizes: Sizes, length: int) -> dict[str, Step]:
    """The memory layer alone. The port takes its gradients at the weights of each `batch_size`."""
    x = torch.randn(sizes.batch, length, sizes.width, device=DEVICE, requires_grad=True)

    def own(**options: object) -> Step:
        layer = ours(sizes, "titans", **options).model.layers[0].self_attn
        return lambda: layer_step(layer(x, Reading(x)))

    def port(**options: object) -> Step:
        from titans_pytorch import NeuralMemory

        layer = NeuralMemory(
            sizes.width, sizes.chunk, heads=sizes.heads, dim_head=sizes.width // sizes.heads,
            default_model_kwargs={"depth": 2, "expansion_factor": 2}, **options,
        ).to(DEVICE)  # fmt: skip
        return lambda: layer_step(layer(x)[0])

    steps = {"titans, read: chunk": own(read="chunk"), "titans": own(), "token loop": own(chunk=1)}
    if find_spec("titans_pytorch"):
        steps["titans-pytorch"] = port(batch_size=sizes.chunk)
        steps["titans-pytorch, initial weights"] = port()
    return steps


def hope_steps(sizes: Sizes, length: int) -> dict[str, Step]:
    """Whole models. The port's memories have one head, so ours are given one too."""
    tokens = torch.randint(VOCABULARY, (sizes.batch, length), device=DEVICE)
    steps: dict[str, Step] = {
        "hope, one head": partial(step, ours(sizes, "hope", True, heads=1, expansion=1), tokens),
        "hope": partial(step, ours(sizes, "hope", True), tokens),
    }
    if not find_spec("nested_learning"):
        return steps
    from nested_learning.levels import LevelSpec
    from nested_learning.model import HOPEModel, ModelConfig
    from nested_learning.training import compute_teach_signal

    levels = [LevelSpec(f"level{period}", period) for period in sizes.periods]
    config = ModelConfig(
        VOCABULARY, sizes.width, sizes.layers, sizes.heads, LevelSpec("titan", sizes.chunk), levels,
        self_mod_chunk_size=sizes.chunk, self_mod_chunk_size_memory=sizes.chunk,
        self_mod_momentum=0.9, self_mod_adaptive_q=True, block_variant="hope_selfmod",
    )  # fmt: skip
    model = HOPEModel(config).to(DEVICE)

    def port() -> tuple[Tensor, ...]:
        """As its own training loop: a pass for the loss, then one that updates the memories."""
        model.zero_grad()
        logits = model(tokens)
        cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten()).backward()
        with torch.no_grad():
            model(tokens, teach_signal=compute_teach_signal(model, logits, tokens))
        return ()

    return steps | {"nested-learning": port}


def delta_steps(sizes: Sizes, length: int) -> dict[str, Step]:
    """On a GPU, DeltaNet's layer in bfloat16, beside flash-linear-attention's."""
    if DEVICE.type != "cuda" or not find_spec("fla"):
        return {}
    from fla.layers import DeltaNet

    x = torch.randn(sizes.batch, length, sizes.width, device=DEVICE, dtype=torch.bfloat16)
    own = ours(sizes, "deltanet").model.layers[0].self_attn.bfloat16()
    port = DeltaNet(hidden_size=sizes.width, num_heads=sizes.heads).to(x)
    return {
        "deltanet": lambda: layer_step(own(x, Reading(x))),
        "flash-linear-attention": lambda: layer_step(port(x)[0]),
    }


def timed(steps: dict[str, Step], repeats: int) -> dict[str, float]:
    for each in steps.values():
        each()
    return median_seconds(steps, DEVICE, repeats)


def peers(sizes: Sizes) -> None:
    for make in (titans_steps, hope_steps, delta_steps):
        seconds = timed(make(sizes, sizes.lengths[0]), sizes.repeats)
        print()
        for name, own in seconds.items():
            print(f"{name:34}{own:8.3f} s{own / next(iter(seconds.values())):8.2f} ×", flush=True)


def lengths(sizes: Sizes) -> None:
    models = {"transformer": ours(sizes, "attention"), "hope": ours(sizes, "hope", True)}
    models |= {"hope, no cms": ours(sizes, "hope"), "titans": ours(sizes, "titans")}
    for model in models.values():
        step(model, torch.zeros(1, 2 * sizes.chunk, dtype=torch.long, device=DEVICE))
    print(f"\n{'tokens':>7}  {'model':14}{'tokens/s':>9}{'× transformer':>15}{'peak MiB':>10}")
    ahead = []
    for length in sizes.lengths:
        tokens = torch.randint(VOCABULARY, (1, length), device=DEVICE)
        steps: dict[str, Step] = {name: partial(step, x, tokens) for name, x in models.items()}
        seconds = median_seconds(steps, DEVICE, sizes.repeats)
        for name, own in seconds.items():
            peak, ratio = peak_bytes(steps[name], DEVICE) / 2**20, seconds["transformer"] / own
            print(f"{length:7}  {name:14}{length / own:9.0f}{ratio:15.2f}{peak:10.0f}", flush=True)
        ahead += [length] * (seconds["hope"] < seconds["transformer"])
    print(f"Hope overtakes it by {ahead[0]} tokens." if ahead else "Hope does not overtake it.")


def main() -> None:
    large, parts = DEVICE.type == "cuda", {"peers": peers, "lengths": lengths}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=parts, help="by default both")
    parser.add_argument("--width", type=int, default=512 if large else 128)
    parser.add_argument("--heads", type=int, default=8 if large else 4)
    parser.add_argument("--layers", type=int, default=1)
    parser.add_argument("--batch", type=int, default=4, help="of `peers`, at the first length")
    parser.add_argument("--chunk", type=int, default=64)
    parser.add_argument("--periods", type=int, nargs="+", default=[128, 512])
    parser.add_argument("--lengths", type=int, nargs="+", default=[1024, 4096, 16384])
    parser.add_argument("--repeats", type=int, default=3)
    sizes = parser.parse_args()
    print(describe(DEVICE))
    for name in [sizes.part] if sizes.part else parts:
        parts[name](sizes)


if __name__ == "__main__":
    main()
