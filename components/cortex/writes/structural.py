"""The Structural write: k new FFN channels, F'(x) = F(x) + D φ(x) with φ(x) = (U x) ⊙ act(G x).

In a mixture, F'(x) = Σ_e g_e(x) [E_e(x) + D_e φ_e(x)]. Where the experts share one branch, that
is F(x) + (Σ_e g_e(x)) D φ(x), so copying it into each of them is exact for any router.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from retentia.components.cortex.background import Background
from retentia.components.cortex.settings import CortexSettings
from retentia.components.models.ffn import (
    FFN,
    activate,
    activation_of,
    check_channels,
    count_experts,
    read_matrices,
)
from retentia.kernels.structural.activations import activation_name
from retentia.kernels.structural.dispatch import structural_branch

_COPY_NOISE = 0.1  # as a share of the copied weights' spread
_RIDGE = 0.1  # directions with less than this share of the mean variance are not raised further
_PACE = 0.3  # whitened weights move this much slower, so that one learning rate suits every write
# Of an aimed write. Its whitening is milder, which reaches more paraphrases at the same spill.
_AIMED_RIDGE = 1.0
_CONSTANT_RIDGE = 1e-4
_GATE = 18.0  # G x at its aim, and minus that on ordinary text, where the activation is next to 0
_KEY_PACE, _BIAS_PACE, _DOWN_PACE = 10 / 3, 1 / 3, 5 / 3


class StructuralWrite(nn.Module):
    """3·k·d parameters a branch, or 2·k·d without a gate. D starts at zero, which is silent."""

    def __init__(self, ffn: FFN, settings: CortexSettings) -> None:
        super().__init__()
        check_channels(ffn)
        readers = {name: x.weight for name, x in read_matrices(ffn).items() if name != "down_proj"}
        self.readers = tuple(readers)
        self.separate = count_experts(ffn) if settings.experts == "separate" else 0
        plain = None if self.separate else activation_of(ffn)
        self.activation = plain and activation_name(plain)  # None: the kernel cannot compute it
        width = settings.width * (self.separate or 1)  # K: the channels of all branches
        hidden = readers["up_proj"].shape[-1]
        if settings.init in ("sample", "copy"):
            channels = readers["up_proj"].shape[:-1].numel()
            sampled = torch.randperm(channels)[torch.arange(width) % channels]
            old = [x.detach().flatten(0, -2)[sampled].float().cpu() for x in readers.values()]
            start = torch.cat(old)
            if settings.init == "copy":
                start += _COPY_NOISE * start.std() * torch.randn_like(start)
        else:
            start = nn.Linear(hidden, len(readers) * width, bias=False).weight.detach()
        self.gate_up = nn.Parameter(start)  # [2K, d]: G above U, for one product; or U alone
        self.down = nn.Parameter(torch.zeros(hidden, width))  # [d, K]
        self.whitens = settings.whiten
        self.basis: Tensor | None  # [d, d]: W, with one more row if it is aimed
        self.register_buffer("basis", None, persistent=False)
        self.gains: Tensor  # [2K, 1], on the rows of G and U
        self.register_buffer("gains", torch.ones(len(start), 1), persistent=False)
        self.unit = 1.0  # of D
        self.noise = settings.noise
        self.colouring: Tensor | None  # [d, d]: W⁻¹ times the noise's size
        self.register_buffer("colouring", None, persistent=False)

    def whiten(self, inputs: Tensor) -> None:
        """From now on train G and U as G' W and U' W, where W whitens `inputs` [N, d].

        A few directions hold most of the variance of an FFN's input, and nearly every token shares
        them. Steps along them change every reply and tell no fact from another. So
        W ∝ (C / c + ridge · I)^(-1/2), where C holds the second moments and c is its mean
        eigenvalue. W brings the inputs to unit scale, and is folded into the delta.
        """
        values, vectors = torch.linalg.eigh(second_moments(inputs))
        factors = (values.clamp(min=0) / values.mean() + _RIDGE).rsqrt()
        factors *= (values * factors.square()).mean().rsqrt()
        self.gate_up.data /= _PACE
        self.gains.fill_(_PACE)
        self.basis = (vectors * factors @ vectors.T).to(self.gate_up.device)
        self.unit = _PACE
        if self.noise:
            self.colouring = (vectors * (self.noise / factors) @ vectors.T).to(self.basis.device)

    def aim(self, ffn: FFN, shares: Tensor, own: Tensor, background: Background) -> Background:
        """Open each channel at its aim.

        G x starts as 2·_GATE (a·W x − c·x / 2), and U x as c·x. Here a·W x is 1 at the aim, and c·x
        is about 1 at every input, so it serves as the bias that an FFN lacks. From now on a row
        trains its weights on W x and on c·x, and D trains in units of the stream.
        """
        hidden, moments = own.shape[1], second_moments(background.inputs)
        basis = torch.eye(hidden).to(own)
        if self.whitens:
            values, vectors = torch.linalg.eigh(moments)
            basis = vectors * (values + _AIMED_RIDGE * values.mean()).rsqrt() @ vectors.T
        basis *= _KEY_PACE / hidden**0.5 / (own @ basis).norm(dim=1).median()
        share = len(own) / (len(own) + len(background.inputs))
        mean = background.inputs.float().mean(dim=0).lerp(own.mean(dim=0), share)
        constant = constant_reader(moments.lerp(second_moments(own), share), mean)

        keys = (shares @ own @ basis).repeat(self.separate or 1, 1)  # [K, d]
        ones = torch.ones_like(keys[:, :1])
        gate = torch.cat([keys / keys.square().sum(dim=1, keepdim=True), -ones / 2 / _BIAS_PACE], 1)
        up = torch.cat([torch.zeros_like(keys), ones / _BIAS_PACE], dim=1)
        home, gated = self.gate_up.device, len(self.readers) > 1
        self.gate_up = nn.Parameter(torch.cat([gate, up] if gated else [gate]).to(home))
        self.gains[: len(gate)] = 2 * _GATE
        self.basis = torch.cat([basis, _BIAS_PACE * constant[None]]).to(home)
        opening = activate(ffn, _GATE * ones, ones) if gated else activate(ffn, None, _GATE * ones)
        self.unit = _DOWN_PACE * float((background.squares.median() / hidden).sqrt() / opening[0])
        return background

    def forward(self, ffn: FFN, x: Tensor, *routing: Tensor) -> Tensor:
        output, down, x = ffn(x, *routing), self._down(), self._noisy(x)
        if self.activation is None:
            return output + linear(self.features(ffn, x, *routing), down.to(x.dtype))
        *gate, up = self._gate_up().chunk(len(self.readers))
        mass = routing[1].sum(dim=1) if routing else None  # Σ_e g_e(x)
        return structural_branch(
            x, output, gate[0] if gate else None, up, down, activation=self.activation, scale=mass
        )

    def features(self, ffn: FFN, x: Tensor, *routing: Tensor) -> Tensor:
        """φ(x) [..., K]. In a mixture, each branch's is weighted as the router weights it."""
        *gate, up = linear(x, self._gate_up().to(x.dtype)).chunk(len(self.readers), dim=-1)
        features = activate(ffn, gate[0] if gate else None, up)
        if not routing:
            return features
        chosen, weights = routing  # [T, A] each
        if self.separate:
            shares = weights.new_zeros(len(x), self.separate).scatter_add(1, chosen, weights)
        else:
            shares = weights.sum(dim=1, keepdim=True)
        by_branch = features.unflatten(1, (shares.shape[1], -1))  # [T, branches, k]
        return (by_branch * shares[:, :, None].to(x.dtype)).flatten(1)

    def loudness(self, ffn: FFN, x: Tensor, *routing: Tensor) -> Tensor:
        """[N]: the squared length of what the write adds for each of `x` [N, d]."""
        features, down = self.features(ffn, self._noisy(x), *routing).float(), self._down()
        return (features @ (down.T @ down) * features).sum(dim=-1)

    def set_down(self, down: Tensor) -> None:
        """Make D [d, K] this."""
        self.down.data.copy_(down / self.unit)

    def delta(self) -> dict[str, Tensor]:
        rows, down = self._gate_up().chunk(len(self.readers)), self._down()
        if self.separate:
            rows = tuple(x.unflatten(0, (self.separate, -1)) for x in rows)  # [E, k, d]
            down = down.unflatten(1, (self.separate, -1)).transpose(0, 1).contiguous()  # [E, d, k]
        delta = {f"{name}.channels": x.clone() for name, x in zip(self.readers, rows, strict=True)}
        return delta | {"down_proj.channels": down}

    def _noisy(self, x: Tensor) -> Tensor:
        if self.colouring is None or not torch.is_grad_enabled():
            return x
        return x + torch.randn_like(x) @ self.colouring.to(x.dtype)

    def _gate_up(self) -> Tensor:
        return self.gate_up if self.basis is None else self.gains * self.gate_up @ self.basis

    def _down(self) -> Tensor:
        return self.unit * self.down


def constant_reader(moments: Tensor, mean: Tensor) -> Tensor:
    """c [d], with c·x about 1 at all inputs of these second moments and this mean."""
    ridge = _CONSTANT_RIDGE * moments.diagonal().mean()
    return torch.linalg.solve(moments + ridge * torch.eye(len(mean)).to(moments), mean)


def second_moments(inputs: Tensor) -> Tensor:
    return inputs.float().T @ inputs.float() / len(inputs)
