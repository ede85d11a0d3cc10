"""Matching the names in a header, or the keys of a JSON object, to the columns a reader wants."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from retentia.components.data.messages import listing, quoted


@dataclass(frozen=True)
class Columns:
    """The columns of one kind of file."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()

    def match(self, name: str) -> str | None:
        """The column that `name` means, whatever its case, spacing and punctuation."""
        wanted = _bare(name)
        return next((c for c in self.required + self.optional if _bare(c) == wanted), None)

    def missing(self, names: Sequence[str]) -> list[str]:
        found = {self.match(name) for name in names}
        return [column for column in self.required if column not in found]

    def describe_missing(self, names: Sequence[str], kind: str) -> str:
        """Say which required columns `names` lacks. `kind` is "column" or "key"."""
        missing = self.missing(names)
        found = listing([quoted(name, 30) for name in names if name]) or "nothing"
        text = f"there is no {' and no '.join(map(repr, missing))} {kind} (found {found})."
        for column in missing:
            if near := _nearest(column, [name for name in names if not self.match(name)]):
                text += f" Should {quoted(near)} be {column!r}?"
        text += f" The {kind}s must include {' and '.join(self.required)}"
        return text + (f"; {', '.join(self.optional)} are optional." if self.optional else ".")

    def describe_unknown(self, name: str) -> str:
        near = _nearest(name, self.required + self.optional)
        return quoted(name) + (f" (did you mean {near!r}?)" if near else "")


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _nearest(name: str, candidates: Sequence[str]) -> str | None:
    by_bare_name = {_bare(candidate): candidate for candidate in candidates}
    close = difflib.get_close_matches(_bare(name), by_bare_name, n=1, cutoff=0.65)
    return by_bare_name[close[0]] if close else None
