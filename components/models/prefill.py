"""Fill a key-value cache for many prompts, computing every shared prefix once.

The prompts form a tree of tokens. The model reads the tree as one unpadded sequence, in which a
token attends only to its ancestors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, PreTrainedModel

from retentia.components.models.context import cache_argument, is_stateful

CHUNK = 256  # tokens read at a time: enough for fast products, and attention stays cheap


@dataclass(frozen=True)
class PrefixTree:
    """Its nodes are numbered in the order in which `prefill` reads them."""

    tokens: list[int]  # by node, parents first
    owners: list[int]  # by node: the first prompt that runs through it
    depths: list[int]  # by node
    paths: list[list[int]]  # by prompt: its nodes


def prefill(model: PreTrainedModel, prompts: Sequence[Sequence[int]]) -> DynamicCache:
    """The cache after reading `prompts`, a row each, padded on the left.

    Sorted prompts are read fastest. A prompt longer than the model's sliding window, if it has
    one, must come alone, since the tree's mask knows no window.
    """
    if is_stateful(model):
        raise ValueError(
            "ROME, MEMIT, AlphaEdit and their statistics cannot take a model with a recurrent "
            "mixer or a CMS. Use an editor such as structural, synaptic or cms."
        )
    tree = prefix_tree(prompts)
    states = read_tree(model, tree, lambda _, inputs: model.base_model(**inputs))
    width = max(map(len, tree.paths))
    return _gather(states, [[0] * (width - len(path)) + path for path in tree.paths])


def read_tree(
    model: PreTrainedModel, tree: PrefixTree, read: Callable[[range, dict[str, Any]], object]
) -> list[Tensor]:
    """Each layer's keys and values, [2, heads, nodes, head size].

    `read` gets each chunk's nodes, and must call the model or its base with the given arguments.
    """
    states: list[Tensor] = []
    for start in range(0, len(tree.tokens), CHUNK):
        nodes = range(start, min(start + CHUNK, len(tree.tokens)))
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
        index = torch.tensor(rows)
        for layer, state in enumerate(states):
            keys, values = state[:, :, index.to(state.device)].transpose(1, 2)
            cache.update(keys, values, layer)  # each [rows, heads, tokens, head size]
    return cache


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
