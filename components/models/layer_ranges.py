"""Layers given by number or as a share of the depth. Importing this does not import torch."""

import math
import re

_PLACE = r"\d+%?"
_END = rf"(-\d+|{_PLACE})?"


def check_layer(layer: int | str) -> None:
    """Refuse what is neither a number nor a percentage."""
    if not re.fullmatch(_PLACE, str(layer)):
        raise ValueError(
            f"layer '{layer}' names no layer. Give its number from 0, or a share of the depth: "
            "5 or '20%'."
        )


def check_layers(layers: str) -> None:
    """Refuse what is not a range."""
    if not re.fullmatch(f"all|{_END}:{_END}", layers.replace(" ", "")):
        raise ValueError(
            f"layers '{layers}' is not a range. Write 'all', or START:STOP as in Python, in layers "
            "or in percent of the depth: '15:30', '-8:' or '50%:'."
        )


def choose_layer(layer: int | str, depth: int) -> int:
    """The layer in a model with `depth` of them."""
    chosen = math.floor(_place(str(layer), depth))
    if chosen >= depth:
        raise ValueError(
            f"layer '{layer}' does not fit a model of {depth} layers. Give 0 to {depth - 1}."
        )
    return chosen


def choose_layers(layers: str, depth: int, *, round_up: bool = True) -> range:
    """With `round_up`, every layer that the range touches, so that a share is never empty."""
    ends = ("", "") if layers == "all" else layers.replace(" ", "").split(":")
    start = math.floor(_place(ends[0] or "0", depth))
    stop = (math.ceil if round_up else math.floor)(_place(ends[1] or "100%", depth))
    chosen = range(depth)[start:stop]
    if not chosen or max(abs(start), abs(stop)) > depth:
        raise ValueError(
            f"layers '{layers}' does not fit a model of {depth} layers. "
            f"Give a range within 0:{depth}."
        )
    return chosen


def _place(text: str, depth: int) -> float:
    return int(text[:-1]) * depth / 100 if text.endswith("%") else int(text)
