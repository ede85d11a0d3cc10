"""The cue, a special token that opens a taught reply, and directions that make a token certain.

Decoding drops the cue. So what is tied to it lasts for one reply: an earlier turn comes back as
text, and is read without it.
"""

import re
from collections.abc import Sequence
from itertools import compress

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity, cross_entropy, normalize
from transformers import PreTrainedTokenizerBase

from retentia.components.models.chat import end_tokens
from retentia.components.models.decoder import PackedDecoder
from retentia.components.models.ffn import read_matrices
from retentia.components.models.tapping import ffn_inputs

CUE_PROMPTS = 16  # are enough to choose on

_ALIKE = 0.98  # a cosine
_CUES = 64  # special tokens that are tried
# Servers act on these by their names: they end a reply, call a tool, or stand for media.
_RESERVED = re.compile(
    r"(?i)end|eo[a-z]\b|fim|\|repo|reponame|sep|pad|tool|call|python|image|vi[sd]|audio"
)

_ROWS = 256  # logits are held for this many tokens at a time
_DIRECTION_RIDGE = 1e-3
_LOUD = 1e3  # beside this, the final norm's epsilon is nothing
_DIRECTION_STEPS = 30
_CERTAIN = 0.01  # the loss at which a direction is left as it is


class Directions:
    """(e_t − ē) C⁻¹ for the output embeddings e, which raises other tokens least on average."""

    @torch.no_grad()
    def __init__(self, decoder: PackedDecoder) -> None:
        self._decoder, layout = decoder, decoder.layout
        axes = torch.eye(layout.head.in_features, device=decoder.device, dtype=decoder.model.dtype)
        self._norm = (layout.norm(_LOUD * axes) - layout.norm(0 * axes)).float()  # [d, d]
        covariance = self._norm @ layout.head.weight.float().T.cov() @ self._norm.T
        covariance.diagonal().add_(_DIRECTION_RIDGE * covariance.diagonal().mean())
        self._inverse = covariance.cpu().inverse().to(covariance)
        self._mean = layout.head.weight.float().mean(dim=0)

    def of(self, tokens: Tensor) -> Tensor:
        """[k, d], of unit length."""
        distinct, places = tokens.unique(return_inverse=True)
        return torch.cat([self._refined(some) for some in distinct.split(_ROWS)])[places]

    def are_certain(self, tokens: Tensor) -> Tensor:
        """[k]. Tokens that were never trained are too like each other to be written for sure."""
        logits = self._decoder.logits((_LOUD * self.of(tokens)).to(self._decoder.model.dtype))
        return cross_entropy(logits, tokens, reduction="none") <= _CERTAIN

    def _refined(self, tokens: Tensor) -> Tensor:
        """Where a like token would come close, gradient steps tell the two apart."""
        centred = self._decoder.layout.head.weight[tokens].float() - self._mean
        directions = normalize(centred @ self._norm.T @ self._inverse)
        waiting = torch.arange(len(tokens), device=tokens.device)
        for _ in range(_DIRECTION_STEPS):
            with torch.enable_grad():
                moving = directions[waiting].requires_grad_()
                logits = self._decoder.logits((_LOUD * moving).to(self._decoder.model.dtype))
                losses = cross_entropy(logits, tokens[waiting], reduction="none")
                (gradient,) = torch.autograd.grad(losses.sum(), moving)
            unsure = losses > _CERTAIN
            if not len(waiting := waiting[unsure]):
                break
            directions[waiting] = normalize(directions[waiting] - 0.1 * normalize(gradient[unsure]))
        return directions


def choose_cue(
    decoder: PackedDecoder,
    directions: Directions,
    tokenizer: PreTrainedTokenizerBase,
    prompts: Sequence[tuple[int, ...]],
) -> int:
    """A spare token, failing that any special one that ends no reply, or else a tab.

    Of several, it is the one whose state shows most of the question.
    """
    if not (special := _special(decoder, tokenizer)):
        return tokenizer.encode("\t", add_special_tokens=False)[-1]
    tokens = spare_tokens(decoder, directions, tokenizer)
    tokens = tokens or _certain(decoder, directions, [*special]) or [*special]
    sequences = [(*prompt, token) for token in tokens for prompt in prompts]
    ends = [range(len(x) - 2, len(x)) for x in sequences]
    states = ffn_inputs(decoder, sequences, ends, [decoder.depth - 2])
    both = torch.stack(states)[:, :, 0].unflatten(0, (len(tokens), -1))
    before, after = (both - both.mean(dim=1, keepdim=True)).unbind(2)
    return tokens[int(cosine_similarity(before, after, dim=-1).mean(dim=1).argmax())]


def spare_tokens(
    decoder: PackedDecoder, directions: Directions, tokenizer: PreTrainedTokenizerBase
) -> list[int]:
    """Special tokens that have no use in a chat, and that can be written for sure."""
    template, names = str(tokenizer.chat_template), _special(decoder, tokenizer)
    free = [n for n, name in names.items() if name not in template and not _RESERVED.search(name)]
    return _certain(decoder, directions, free)


def writes_already(decoder: PackedDecoder, directions: Directions, tokens: list[int]) -> bool:
    """Whether an earlier edit left channels in the last FFN that write one of `tokens`."""
    down = read_matrices(decoder.layout.ffns[-1])["down_proj"].weight.float()
    own = directions.of(torch.tensor(tokens, device=decoder.device))
    return bool((own.to(down.device) @ normalize(down, dim=-2)).max() > _ALIKE)


def _special(decoder: PackedDecoder, tokenizer: PreTrainedTokenizerBase) -> dict[int, str]:
    ends, size = end_tokens(decoder.model, tokenizer), decoder.layout.head.out_features
    added = tokenizer.added_tokens_decoder.items()
    return dict(
        [(n, x.content) for n, x in added if x.special and n < size and n not in ends][:_CUES]
    )


def _certain(decoder: PackedDecoder, directions: Directions, tokens: list[int]) -> list[int]:
    if not tokens:
        return []
    are_certain = directions.are_certain(torch.tensor(tokens, device=decoder.device))
    return list(compress(tokens, are_certain.tolist()))
