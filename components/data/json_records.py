"""JSON Lines and JSON arrays of objects, with each object's line and its numbers as typed."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from retentia.components.data.messages import DataError, quoted

# There are no numbers: 1.50 is read as "1.50", since a float would turn it into 1.5.
Value: TypeAlias = "str | bool | list[Value] | dict[str, Value] | None"

SUFFIXES = (".json", ".jsonl", ".ndjson")
LAST_COMMA = re.compile(r",\s*[]}]")
SPACE = re.compile(r"\s*")


def is_json(path: Path, text: str) -> bool:
    """Whether the name or the beginning says so."""
    return path.suffix.lower() in SUFFIXES or bool(re.match(r'\s*(\[\s*)?\{\s*"', text))


def split_objects(path: Path, text: str) -> list[tuple[int, dict[str, Value]]]:
    """Each object with its first line."""
    objects = []
    line, counted = 1, 0
    try:
        for start, value in _values(text):
            line, counted = line + text.count("\n", counted, start), start
            if not isinstance(value, dict):
                problem = 'a record must be an object, as in {"question": "…", "answer": "…"}.'
                raise DataError.at(path, line, problem)
            objects.append((line, value))
    except json.JSONDecodeError as error:
        raise DataError.at(path, error.lineno, error.msg) from None
    return objects


def _values(text: str) -> Iterator[tuple[int, Value]]:
    """The items of the one array that `text` is, or else its values one after another."""
    position = _skip_space(text, 0)
    in_array = text.startswith("[", position)
    position = _skip_space(text, position + in_array)
    while position < len(text) and not (in_array and text[position] == "]"):
        value, end = _decode(text, position)
        yield position, value
        position = _skip_space(text, end)
        if text.startswith(",", position):
            position = _skip_space(text, position + 1)
    if in_array and position == len(text):
        problem = "the list is never closed with ']'. The file may have been cut short."
        raise json.JSONDecodeError(problem, text, len(text.rstrip()))
    if in_array and (rest := _skip_space(text, position + 1)) < len(text):
        problem = "text follows the end of the list. Keep one list, or one object per line."
        raise json.JSONDecodeError(problem, text, rest)


def _skip_space(text: str, position: int) -> int:
    match = SPACE.match(text, position)
    return match.end() if match else position


def _decode(text: str, start: int) -> tuple[Value, int]:
    try:
        return _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        if text.startswith(("//", "/*", "#"), error.pos):
            problem = "JSON allows no comments. Remove this one."
            raise json.JSONDecodeError(problem, text, error.pos) from None
        if any(comma.start() <= error.pos < comma.end() for comma in LAST_COMMA.finditer(text)):
            problem = "JSON allows no comma before a closing bracket. Remove it."
            raise json.JSONDecodeError(problem, text, error.pos) from None
        problem = (
            f"the record that starts here is not valid JSON ({cause} at line {error.lineno}, "
            f"column {error.colno}). Check its double quotes, commas and brackets."
        )
    except RecursionError:
        problem = "the record is nested too deeply. Use flat objects."
    except ValueError as error:
        problem = str(error)
    raise json.JSONDecodeError(problem, text, start)


def _object(pairs: list[tuple[str, Value]]) -> dict[str, Value]:
    result: dict[str, Value] = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"the key {quoted(key)} appears twice in this record. Remove one.")
        result[key] = value
    return result


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object,
    parse_int=str,
    parse_float=str,
    parse_constant=lambda name: None if name == "NaN" else name,  # a data frame's empty cell
)
