"""Fill a key-value cache for many prompts, computing every shared prefix once.

The prompts form a tree of tokens. The model reads the tree as one unpadded sequence, in which a
token attends only to its ancestors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding
from transformers import DynamicCache, PreTrainedModel
from transformers.cache_utils import DynamicLayer

from retentia.components.models.attachments import routed
from retentia.components.models.context import (
    MISFITS,
    attends_only,
    cache_argument,
    is_stateful,
    read_prompts,
    tolerance,
)
from retentia.components.models.memory import sized

CHUNK = 256  # tokens read at a time: enough for fast products, and attention stays cheap
_NO_TREE = (
    "ROME, MEMIT, AlphaEdit, their statistics, WISE and gated cannot take a model with a recurrent "
    "mixer, a CMS, or chunked, latent or shared keys. Use an editor such as structural or synaptic."
)


@dataclass(frozen=True)
class PrefixTree:
    """Its nodes are numbered in the order in which `prefill` reads them."""

    tokens: list[int]  # by node, parents first
    owners: list[int]  # by node: the first prompt that runs through it
    depths: list[int]  # by node
    paths: list[list[int]]  # by prompt: its nodes


def reading_path(model: PreTrainedModel) -> str:
    """The first way of reading a batch that gives this model's own logits. It is tried once.

    tree   as described above
    rows   padded rows, in the model's own cache
    alone  one chat at a time
    """
    if is_stateful(model):
        return "rows"
    if "reading_path" not in vars(model):
        with torch.no_grad(), routed(model, False):
            paths = ("tree", "rows") if attends_only(model) else ("rows",)
            vars(model)["reading_path"] = next((x for x in paths if _agrees(model, x)), "alone")
    return vars(model)["reading_path"]


def check_tree(model: PreTrainedModel) -> None:
    """For the editors that read a cache, and take it to hold each layer's own keys and values."""
    shared = getattr(model.config.get_text_config(), "num_kv_shared_layers", 0)
    if shared or reading_path(model) != "tree":
        raise ValueError(_NO_TREE)


def _agrees(model: PreTrainedModel, path: str) -> bool:
    """On a prompt that branches off a longer one, after which the longer one leaves the batch."""
    words, device = model.config.get_text_config().vocab_size, model.device
    prompts = (torch.tensor([[5, 6, 7, 8, 9, 10], [5, 6, 11, 12, 0, 0]]) % words).tolist()
    tokens = torch.tensor([prompts[1][:4]], device=device)
    own = model(input_ids=tokens, use_cache=False).logits[0, -1].float()
    try:
        begun = [prompts[0], prompts[1][:3]]
        cache = _prefill(model, begun, 1) if path == "tree" else read_prompts(model, begun)
        keep_rows(cache, [1], device)
        found = model(
            input_ids=tokens[:, -1:],
            attention_mask=torch.arange(7, device=device)[None] >= 3,
            position_ids=torch.tensor([[3]], device=device),
            use_cache=True,
            **{cache_argument(model): cache},
        ).logits[0, -1]
    except torch.OutOfMemoryError:
        raise
    except MISFITS:
        return False
    return not own.isfinite().all() or bool((found - own).norm() <= tolerance(model) * own.norm())


def prefill(
    model: PreTrainedModel, prompts: Sequence[Sequence[int]], spare: int = 0
) -> DynamicCache:
    """The cache after reading `prompts`, a row each, padded on the left, with `spare` slots.

    Sorted prompts are read fastest. A prompt longer than the model's sliding window, if it has
    one, must come alone, since the tree's mask knows no window.
    """
    if reading_path(model) != "tree":
        raise ValueError(_NO_TREE)
    return _prefill(model, prompts, spare)


def _prefill(model: PreTrainedModel, prompts: Sequence[Sequence[int]], spare: int) -> DynamicCache:
    tree = prefix_tree(prompts)
    states = read_tree(model, tree, lambda _, inputs: model.base_model(**inputs))
    width = max(map(len, tree.paths))
    rows = [[0] * (width - len(path)) + path + [0] * spare for path in tree.paths]
    if not spare:
        return _gather(states, rows)
    cache, index = DynamicCache(), torch.tensor(rows, device=model.device)
    while states:  # each layer's tree is let go as soon as its rows are made
        cache.layers.append(_ReservedLayer(_select(states.pop(0), index), width))
    return cache


def keep_rows(cache: Any, rows: Sequence[int], device: torch.device) -> list[int]:
    """Drop a cache's other rows. Returns their new order, in which most stay where they are."""
    kept, beyond = set(rows), (row for row in rows if row >= len(rows))
    order = [slot if slot in kept else next(beyond) for slot in range(len(rows))]
    layers = getattr(cache, "layers", None)
    if layers and all(isinstance(layer, _ReservedLayer) for layer in layers):
        moves = [(slot, row) for slot, row in enumerate(order) if slot != row]
        targets, sources = torch.tensor(moves, dtype=torch.long, device=device).view(-1, 2).T
        for layer in layers:
            layer.move(sources, targets, len(order))
    else:  # Transformers' recurrent layers know only the first
        select = getattr(cache, "reorder_cache", None) or cache.batch_select_indices
        select(torch.tensor(order, device=device))
    return order


def read_tree(
    model: PreTrainedModel, tree: PrefixTree, read: Callable[[range, dict[str, Any]], object]
) -> list[Tensor]:
    """Each layer's keys and values, [2, heads, nodes, head size].

    `read` gets each chunk's nodes, and must call the model or its base with the given arguments.
    """
    states: list[Tensor] = []
    for start in range(0, len(tree.tokens), chunk := sized(CHUNK)):
        nodes = range(start, min(start + chunk, len(tree.tokens)))
        owners = tree.owners[start : nodes.stop]
        earlier = sorted({node for x in set(owners) for node in tree.paths[x] if node < start})
        cache = _gather(states, [earlier])
        mask = _ancestor_mask(tree, nodes, earlier, model) if len(tree.paths) > 1 else None
        inputs = {
            "input_ids": torch.tensor([tree.tokens[start : nodes.stop]], device=model.device),
            "position_ids": torch.tensor([tree.depths[start : nodes.stop]], device=model.device),
            "attention_mask": mask,
            "use_cache": True,
            cache_argument(model.base_model): cache,
        }
        read(nodes, inputs)
        for index, (keys, values, *_) in enumerate(cache):
            new = torch.cat([keys[:, :, len(earlier) :], values[:, :, len(earlier) :]])
            if start == 0:
                states.append(new.new_empty(2, new.shape[1], len(tree.tokens), new.shape[3]))
            states[index][:, :, start : nodes.stop] = new
    return states


def prefix_tree(prompts: Sequence[Sequence[int]]) -> PrefixTree:
    """The prompts, with one node for each token that some of them share."""
    tree = PrefixTree([], [], [], [])
    children: dict[tuple[int, int], int] = {}
    for owner, prompt in enumerate(prompts):
        path: list[int] = []
        for depth, token in enumerate(prompt):
            node = children.setdefault((path[-1] if path else -1, token), len(tree.tokens))
            if node == len(tree.tokens):
                tree.tokens.append(token)
                tree.owners.append(owner)
                tree.depths.append(depth)
            path.append(node)
        tree.paths.append(path)
    return tree


def _gather(states: list[Tensor], rows: list[list[int]]) -> DynamicCache:
    cache = DynamicCache()
    if rows[0]:
        index = torch.tensor(rows, device=states[0].device)
        for layer, state in enumerate(states):
            keys, values = _select(state, index)
            cache.update(keys, values, layer)
    return cache


def _select(state: Tensor, index: Tensor) -> Tensor:
    """[2, rows, heads, tokens, head size] for the nodes [rows, tokens], in one pass."""
    _, heads, nodes, size = state.shape
    starts = torch.arange(2 * heads, device=state.device).view(2, 1, heads, 1) * nodes
    return embedding(starts + index.to(state.device)[:, None], state.view(-1, size))


def _ancestor_mask(
    tree: PrefixTree, nodes: range, earlier: list[int], model: PreTrainedModel
) -> Tensor:
    seen = torch.tensor([*earlier, *nodes])
    owners = tree.owners[nodes.start : nodes.stop]
    on_path = {x: torch.isin(seen, torch.tensor(tree.paths[x])) for x in set(owners)}
    # Parents come first, so a node's ancestors are the earlier nodes on its path.
    visible = torch.stack([on_path[x] for x in owners]) & (seen <= torch.tensor(nodes)[:, None])
    mask = torch.full(visible.shape, torch.finfo(model.dtype).min, dtype=model.dtype)
    return mask.masked_fill(visible, 0)[None, None].to(model.device)  # [1, 1, queries, keys]


class _ReservedLayer(DynamicLayer):
    """A layer's keys and values, which change in place.

    Transformers' own copies itself whole for each new token and for each row that leaves. With long
    prompts in a large batch, that takes longer than the model's products.
    """

    keys: Tensor  # [rows, heads, tokens, head size], a view of the filled part
    values: Tensor

    def __init__(self, states: Tensor, filled: int) -> None:
        super().__init__()
        self.lazy_initialization(*states)
        self._states = states
        self.keys, self.values = states[:, :, :, :filled]

    def update(
        self, key_states: Tensor, value_states: Tensor, *_: object, **__: object
    ) -> tuple[Tensor, Tensor]:
        rows, start = len(self.keys), self.keys.shape[2]
        self.keys, self.values = self._states[:, :rows, :, : start + key_states.shape[2]]
        self.keys[:, :, start:], self.values[:, :, start:] = key_states, value_states
        return self.keys, self.values

    def move(self, sources: Tensor, targets: Tensor, rows: int) -> None:
        """Copy some rows over others, and keep the first `rows`."""
        filled = self._states[:, :, :, : self.keys.shape[2]]
        filled[:, targets.to(filled.device)] = filled[:, sources.to(filled.device)]
        self.keys, self.values = filled[:, :rows]
