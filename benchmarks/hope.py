"""Training steps of Hope and Titans, beside their public ports and beside a Transformer.

    python benchmarks/hope.py peers
    python benchmarks/hope.py lengths --lengths 1024 4096 16384
    python benchmarks/hope.py release  # in a clone: beside commit 776550a, with the same weights
    python benchmarks/hope.py memory   # what `retentia plan` estimates, beside real peaks

A step is one forward and one backward pass in float32. The forms take turns, and times are medians.
`titans-pytorch`, `nested-learning` and `flash-linear-attention` are timed where they are installed.
"""

import argparse
import io
import math
import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from measuring import Step, describe, largest_difference, median_seconds, peak_bytes
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from retentia.components.backbone.architecture import Architecture
from retentia.components.backbone.footprint import training_bytes
from retentia.components.backbone.interface import Reading
from retentia.components.backbone.model import RetentiaForCausalLM, build_model
from retentia.components.naming import Chosen
from retentia.components.training.language_model import prepare_sublayers
from retentia.components.training.settings import TrainingSettings

VOCABULARY = 256
RELEASE = "776550a"
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
Sizes = argparse.Namespace


def ours(
    sizes: Sizes, mixer: str, cms: bool = False, learn_rate: bool = True, **options: object
) -> RetentiaForCausalLM:
    levels = Chosen("cms", {"periods": sizes.periods, "learn_rate": learn_rate})
    chunk = {} if mixer == "attention" else {"chunk": sizes.chunk}
    architecture = Architecture(
        sizes.width,
        sizes.layers,
        mixer=Chosen(mixer, {"heads": sizes.heads, **chunk, **options}),
        channel=levels if cms else Chosen("swiglu"),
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
    if not sizes.brief:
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
            peak = math.nan if sizes.brief else peak_bytes(steps[name], DEVICE) / 2**20
            ratio = seconds["transformer"] / own
            print(f"{length:7}  {name:14}{length / own:9.0f}{ratio:15.2f}{peak:10.0f}", flush=True)
        ahead += [length] * (seconds["hope"] < seconds["transformer"])
    print(f"Hope overtakes it by {ahead[0]} tokens." if ahead else "Hope does not overtake it.")


def released_model_class(folder: str) -> Any:
    """That of `RELEASE`, whose code is imported from the history as the package `released`."""
    command = ["git", "archive", "--prefix=released/", RELEASE, "components", "kernels"]
    archive = subprocess.check_output(command, cwd=Path(__file__).parents[1])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    for file in Path(folder).rglob("*.py"):
        file.write_text(file.read_text().replace("retentia.", "released."))
    sys.path.append(folder)
    return import_module("released.components.backbone.model").RetentiaForCausalLM


def release(sizes: Sizes) -> None:
    new = ours(sizes, "hope", True, learn_rate=False)  # as in that release
    fields = new.config.to_dict() | {"format": 1}
    fields["channel"] = {"name": "cms", "options": {"periods": sizes.periods}}
    with tempfile.TemporaryDirectory() as folder:
        kind = released_model_class(folder)
        old = kind(kind.config_class(**fields)).to(DEVICE)
    old.load_state_dict(new.state_dict())
    tokens = torch.randint(VOCABULARY, (1, sizes.lengths[0]), device=DEVICE)
    models = {"hope": new, f"hope at {RELEASE}": old, "transformer": ours(sizes, "attention")}
    steps: dict[str, Step] = {name: partial(step, x, tokens) for name, x in models.items()}
    seconds = timed(steps, sizes.repeats)
    print()
    for name, own in seconds.items():
        models[name].zero_grad()
        peak = peak_bytes(steps[name], DEVICE) / 2**20
        print(f"{name:34}{own:8.3f} s{own / seconds['hope']:8.2f} ×{peak:8.1f} MiB", flush=True)
    with torch.no_grad():
        results = [(x(tokens).logits, *(y.grad for y in x.parameters())) for x in (new, old)]
    print(f"Logits and gradients differ by at most {largest_difference(*results):.0e}.")


def memory(sizes: Sizes) -> None:
    """A second pass of one row: weights, gradients and AdamW's moments are there before it."""
    hope, cms = Chosen("hope", {"heads": sizes.heads}), Chosen("cms", {"periods": (64, 256)})
    attention, moe = Chosen("attention", {"heads": sizes.heads}), Chosen("moe")
    cases: dict[str, dict[str, Any]] = {
        "transformer": {"mixer": attention},
        "moe, simplehc": {"mixer": attention, "channel": moe, "residual": Chosen("simplehc")},
        "titans": {"mixer": Chosen("titans", hope.options)},
        "hope": {"mixer": hope, "channel": cms},
        "hope, rank 16": {"mixer": hope, "channel": Chosen("cms", {**cms.options, "rank": 16})},
        "hope-attention": {"mixer": attention, "channel": cms},
    }
    tokens = torch.randint(VOCABULARY, (1, sizes.lengths[0]), device=DEVICE)
    print(f"\n{'model':16}{'checkpointing':>14}{'peak MiB':>10}{'estimate':>10}{'ratio':>7}")
    for name, parts in cases.items():
        architecture = Architecture(sizes.width, sizes.layers, **parts)
        for again in (False, True):
            model = build_model(architecture, VOCABULARY).to(DEVICE)
            prepare_sublayers(model, checkpointing=again, compiled=False)
            for weight in model.parameters():
                weight.grad = torch.zeros_like(weight)
            peak = peak_bytes(lambda x=model: x(tokens, labels=tokens).loss.backward(), DEVICE)
            peak += 16 * model.num_parameters()
            guess = training_bytes(
                architecture, VOCABULARY, TrainingSettings(batch=1),
                length=tokens.shape[1], checkpointing=again,
            )  # fmt: skip
            both = f"{peak / 2**20:10.1f}{guess / 2**20:10.1f}"
            print(f"{name:16}{again!s:>14}{both}{guess / peak:7.2f}", flush=True)


def main() -> None:
    large, parts = DEVICE.type == "cuda", {x.__name__: x for x in (peers, lengths, release, memory)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=parts, help="by default the first two")
    parser.add_argument("--width", type=int, default=512 if large else 128)
    parser.add_argument("--heads", type=int, default=8 if large else 4)
    parser.add_argument("--layers", type=int, default=1)
    parser.add_argument("--batch", type=int, default=4, help="of `peers`, at the first length")
    parser.add_argument("--chunk", type=int, default=64)
    parser.add_argument("--periods", type=int, nargs="+", default=[128, 512])
    parser.add_argument("--lengths", type=int, nargs="+", default=[1024, 4096, 16384])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--brief", action="store_true", help="`lengths`: two models, no peaks")
    sizes = parser.parse_args()
    print(describe(DEVICE))
    for name in [sizes.part] if sizes.part else ["peers", "lengths"]:
        parts[name](sizes)


if __name__ == "__main__":
    main()
