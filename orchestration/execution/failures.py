"""Turns a stage's exception into one message."""

import errno
import traceback
from collections.abc import Mapping
from pathlib import Path

OUT_OF_MEMORY = (
    "Out of memory. Use a smaller batch or model, or ask for more cpu or gpu, "
    "so that fewer stages share the machine."
)
_PLAIN = (ValueError, RuntimeError, OSError, FloatingPointError)  # whose text says it all
_MEMORY_WORDS = ("out of memory", "can't allocate memory", "cannot allocate memory", "bad_alloc")


def describe_failure(failure: BaseException, snapshot: Path, sources: Mapping[Path, str]) -> str:
    """It names users' files, and not the run's copies of them, which `sources` maps back."""
    text = str(failure)
    if not text or not (type(failure) in _PLAIN or _is_ours(failure)):
        text = f"{type(failure).__name__}: {text}".removesuffix(": ")
    if isinstance(failure, MemoryError) or any(words in text.lower() for words in _MEMORY_WORDS):
        text = f"{OUT_OF_MEMORY} ({text.splitlines()[0][:200]})"
    elif isinstance(failure, OSError) and failure.errno in (errno.ENOSPC, errno.EDQUOT):
        text = "The disk is full, so nothing was published. `retentia gc` frees space in the store."
    elif isinstance(failure, FileNotFoundError) and str(snapshot) in text:
        text = text.replace(f"{snapshot}/", "")
        text += ". A run copies only the Python files beside a spec; pass data as a Path option."
    elif isinstance(failure, ModuleNotFoundError):
        text += ". Install it. If it is yours and its name is computed, select it with Named."
    for frame in reversed(traceback.extract_tb(failure.__traceback__)):
        file = Path(frame.filename)
        if file.is_relative_to(snapshot) and not file.is_relative_to(snapshot / "retentia"):
            text = f"{file.relative_to(snapshot)}:{frame.lineno}: {text}"
            break
    for copy, source in sources.items():
        text = text.replace(str(copy), source)
    return text


def _is_ours(failure: BaseException) -> bool:
    return type(failure).__module__.startswith("retentia.")
