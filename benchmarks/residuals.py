"""A training step of an eight-layer model under each residual scheme, beside its peers.

    python benchmarks/residuals.py
    python benchmarks/residuals.py --width 6144 --tokens 8192 --dtypes bfloat16

A step is one forward and one backward pass. All schemes run the same sublayers, in turn, and an
overhead is the median over rounds of a scheme's time less vanilla's just before and after it.
With `--bare` the sublayers do next to nothing, which shows the schemes' own time with less noise.
The peers `hyper-connections` and, on a GPU, `liger-kernel` are timed where they are installed.
"""

import argparse
import statistics
import time
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec

import torch
from measuring import describe
from torch import Tensor, nn

from retentia.components.backbone.architecture import RESIDUALS, Architecture
from retentia.components.backbone.diagnostics import saved_bytes
from retentia.components.backbone.interface import Residual, RetentiaConfig, Sublayer
from retentia.components.backbone.model import RetentiaForCausalLM, build_model
from retentia.components.naming import Chosen

STREAMS, VOCABULARY = 4, 4096


class Package(Residual):
    """The `hyper-connections` package's HC or mHC, used as its README shows."""

    def __init__(self, config: RetentiaConfig, manifold: bool) -> None:
        super().__init__()
        import hyper_connections as package

        prefix = "mc_" if manifold else ""
        functions = getattr(package, f"{prefix}get_init_and_expand_reduce_stream_functions")
        create, self.widen, self.narrow = functions(STREAMS)
        indices = range(2 * config.num_hidden_layers)
        self.joints = nn.ModuleList(create(dim=config.hidden_size, layer_index=x) for x in indices)

    def forward(self, x: Tensor, sublayers: Sequence[Sublayer]) -> Tensor:
        state = self.widen(x[None])
        for joint, sublayer in zip(self.joints, sublayers, strict=True):
            read, add = joint(state)
            state = add(sublayer(read[0])[None])
        return self.narrow(state)[0]


class Liger(Residual):
    def __init__(self, config: RetentiaConfig) -> None:
        super().__init__()
        from liger_kernel.transformers.mhc import LigerMHC

        def joint() -> nn.Module:
            return LigerMHC(nn.Identity(), hc=STREAMS, c=config.hidden_size, allow_fp32=True)

        self.joints = nn.ModuleList(joint() for _ in range(2 * config.num_hidden_layers))

    def forward(self, x: Tensor, sublayers: Sequence[Sublayer]) -> Tensor:
        state = x[:, None].repeat(1, STREAMS, 1)
        for joint, sublayer in zip(self.joints, sublayers, strict=True):
            vars(joint.get_submodule("layer"))["forward"] = sublayer
            state = joint(state)
        return state.sum(1)


def schemes(config: RetentiaConfig, device: torch.device) -> dict[str, Residual]:
    found = {name: RESIDUALS.build(Chosen(name), Residual, config) for name in RESIDUALS.entries}
    if find_spec("hyper_connections"):
        found |= {"package hc": Package(config, False), "package mhc": Package(config, True)}
    if device.type == "cuda" and find_spec("liger_kernel"):
        found["liger mhc"] = Liger(config)
    return {name: scheme.to(device) for name, scheme in found.items()}


def step_seconds(
    model: RetentiaForCausalLM, scheme: Residual, tokens: Tensor, dtype: torch.dtype, bare: bool
) -> float:
    model.model.residual = scheme
    (scheme if bare else model).zero_grad(set_to_none=False)
    x = model.get_input_embeddings()(tokens[0]).detach().to(dtype).requires_grad_()
    synchronize = torch.get_device_module(tokens.device).synchronize
    synchronize()
    start = time.perf_counter()
    with torch.autocast(tokens.device.type, dtype, enabled=dtype != torch.float32):
        if bare:
            loss = scheme(x, [torch.sigmoid] * 2 * len(model.model.layers)).square().mean()
        else:
            loss = model(tokens, labels=tokens).loss
    loss.backward()
    synchronize()
    return time.perf_counter() - start


def compare(
    model: RetentiaForCausalLM, tokens: Tensor, dtype: torch.dtype, options: argparse.Namespace
) -> None:
    found = schemes(model.config, tokens.device)
    vanilla = found.pop("vanilla")
    found = {name: scheme for name, scheme in found.items() if name in (options.schemes or found)}
    step = partial(step_seconds, model, tokens=tokens, dtype=dtype, bare=options.bare)
    for scheme in (*found.values(), vanilla):
        step(scheme)
    plain = [step(vanilla)]
    overheads: dict[str, list[float]] = {name: [] for name in found}
    for _ in range(options.repeats):
        for name, scheme in found.items():
            seconds = step(scheme)
            plain.append(step(vanilla))
            overheads[name].append(seconds - statistics.mean(plain[-2:]))
    base = statistics.median(plain)
    print(f"\n{dtype}: vanilla takes {base:.3f} s")
    print(f"{'scheme':14}{'added ms':>9}{'range':>16}{'overhead':>10}{'saved, in [T, C]':>18}")
    probe = torch.ones(4, model.config.hidden_size, dtype=dtype, device=tokens.device)
    for name, values in overheads.items():
        with torch.autocast(tokens.device.type, dtype, enabled=dtype != torch.float32):
            saved = saved_bytes(found[name], 2 * len(model.model.layers), probe) / probe.nbytes
        added, spread = (
            statistics.median(values),
            f"{min(values) * 1e3:.0f} to {max(values) * 1e3:.0f}",
        )
        print(
            f"{name:14}{added * 1e3:9.1f}{spread:>16}{added / base:10.1%}{saved:18.1f}", flush=True
        )


def main() -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    large = device.type == "cuda"
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--width", type=int, default=6144 if large else 1024)
    parser.add_argument("--tokens", type=int, default=8192 if large else 512)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--schemes", nargs="+", default=[], help="by default all")
    parser.add_argument("--bare", action="store_true", help="time the schemes without sublayers")
    dtypes = ["bfloat16"] if large else ["float32", "bfloat16"]
    parser.add_argument("--dtypes", nargs="+", choices=["float32", "bfloat16"], default=dtypes)
    options = parser.parse_args()

    mixer = Chosen("attention", {"heads": max(1, options.width // 128)})
    with device:
        model = build_model(Architecture(options.width, 8, mixer=mixer), VOCABULARY)
    tokens = torch.randint(VOCABULARY, (1, options.tokens), device=device)
    print(f"{describe(device)}; C = {options.width}, {options.tokens} tokens")
    for name in options.dtypes:
        compare(model, tokens, getattr(torch, name), options)


if __name__ == "__main__":
    main()
