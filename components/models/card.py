"""The model card: what an exported model was made from, how much it was taught, and its scores."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import yaml

from retentia.components.models.chat import Chat, render_prompt, reply_opening
from retentia.components.models.export import (
    Lesson,
    is_converted,
    lessons,
    original_files,
    original_folder,
)
from retentia.components.models.folder import load_tokenizer
from retentia.components.models.manifest import Manifest, read_manifest
from retentia.components.models.own_models import own_module

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~$#]")
_TRAINED = {"finetune": "chats", "continue-pretraining": "plain text"}
_LEGEND = {
    "cr": "the share of the gain from a fact in the context that the edit recovers without it",
    "rr": "the share of unrelated accuracy that is retained",
    "cr_chat": "`cr` under other system prompts, in later turns and inside casual text",
    "stops": "the share of right replies that say the answer once and end the turn",
    "spill": "the share of similar, untaught questions with a taught answer, less the base's",
    "lost": "how many unrelated questions it no longer gets right",
    "gained": "how many unrelated questions it newly gets right",
}
_MEASURED = """Scores were measured before the export. Where that was in another number format, \
single replies can differ. Names that end in "low" and "high" bound a confidence interval."""
_LOAD_WEIGHTS = """from transformers import AutoModelForCausalLM, AutoTokenizer

model = AutoModelForCausalLM.from_pretrained(folder)"""
_LOAD_ADAPTER = """from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

base = AutoModelForCausalLM.from_pretrained({base}, dtype="{dtype}")
model = PeftModel.from_pretrained(base, folder)"""
_CUE = (
    "A taught reply may begin with a special token. Decode with `skip_special_tokens=True`, and "
    "send earlier turns back as that text, or the later replies will be garbled."
)
_CONVERTED = """It was converted to Hope-Attention, whose FFNs learn in context. **Plain \
Transformers runs it with frozen FFNs**, and so does any other server. Retentia's `load_model` \
restores the learning from `continuum` in config.json, and any scores below were measured with it.

```python
from pathlib import Path
from retentia.components.models.folder import load_model

model = load_model(Path(folder))
```"""


@dataclass(frozen=True)
class Scores:
    """What one stage measured on the model with exactly these edits."""

    title: str
    values: Mapping[str, float]
    percent: Collection[str]  # the names of the fractions


def write_card(
    folder: Path,
    output: Path,
    scores: Sequence[Scores],
    *,
    dtype: str,
    multiple: int | None,
    list_edits: bool = False,
) -> None:
    """Describe the model in `folder`. `multiple` is its FFNs', and None for an adapter.

    People upload such folders, so what was taught is only counted, unless `list_edits` is set.
    """
    original, taught = read_manifest(original_folder(folder)), lessons(folder)
    adapter = multiple is None
    base = f"{_text(original.name)} at revision {_text(original.revision)}"
    local = "a model trained with Retentia" if original.trained else "a model from a local folder"
    local += f" from {_text(original.trained_from)}" if original.trained_from else ""
    base = base if original.name else local
    from_scratch = original.trained and not original.trained_from
    licence = "" if from_scratch else " The base model's licence applies."
    form = f"It is a LoRA adapter in {dtype}." if adapter else f"The weights are in {dtype}."
    if multiple and multiple > 1:
        form += f" The FFN width is a multiple of {multiple}; any channels added for that are zero."
    converted = is_converted(folder)
    title = _text(original.name or "A local model") + (" as Hope-Attention" if converted else "")
    blocks = [
        _header(original, edited=bool(taught), adapter=adapter),
        f"# {title}, {'edited' if taught else 'not edited'}",
        f"This is {base}, {'edited' if taught else 'exported without any edit'} by Retentia. "
        f"{form}{licence}",
        "## Use",
        "For the variable named folder, give this folder's path or its name on the hub.",
        *_usage(folder, original, dtype, adapter=adapter),
        *([_CONVERTED] if converted else []),
        *([_CUE] if any(lesson.editor in ("study", "recite") for lesson in taught) else []),
        "## Scores",
        *([_MEASURED] if scores else []),
        *(block for each in scores for block in _scores(each)),
    ]
    if not scores:
        blocks.append("No score was recorded for exactly this model.")
    elif shown := [x for x in _LEGEND if any(x in each.values for each in scores)]:
        blocks.append("\n".join(f"- `{name}` is {_LEGEND[name]}." for name in shown))
    if taught:
        blocks.append("## Edits")
    for lesson in taught:
        blocks += [_summary(lesson), *([_edits(lesson)] if list_edits and lesson.facts else [])]
    (output / "README.md").write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


def _header(original: Manifest, *, edited: bool, adapter: bool) -> str:
    fields: dict[str, object] = {
        "library_name": "peft" if adapter else "transformers",
        "pipeline_tag": "text-generation",
        "tags": ["retentia", *(["knowledge-editing"] if edited else [])],
    }
    if original.name:
        fields["base_model"] = original.name
    if original.name and edited:
        fields["base_model_relation"] = "adapter" if adapter else "finetune"
    return f"---\n{yaml.safe_dump(fields, sort_keys=False)}---"


def _usage(folder: Path, original: Manifest, dtype: str, *, adapter: bool) -> list[str]:
    base = f"{original.name!r}, revision={original.revision!r}" if original.name else "base_folder"
    load = _LOAD_ADAPTER.format(base=base, dtype=dtype) if adapter else _LOAD_WEIGHTS
    blocks = []
    if module := own_module(original_files(folder)):
        blocks.append(
            "Its architecture is Retentia's own, so install Retentia and import it first."
        )
        load = f"import {module}  # makes the architecture known to Transformers\n{load}"
    blocks.append(f"```python\n{load}\ntokenizer = AutoTokenizer.from_pretrained(folder)\n```")
    tokenizer = load_tokenizer(folder)
    if opening := reply_opening(tokenizer):
        asked = "Retentia asks it without reasoning, by adding this to its chat template's prompt:"
        return [*blocks, asked, f"```\n{opening!r}\n```"]
    if tokenizer.chat_template:
        return [*blocks, "Ask through the tokenizer's chat template."]
    form = render_prompt(tokenizer, Chat.of("..."))
    return [*blocks, "It has no chat template. Retentia asks it in this form:", f"```\n{form}\n```"]


def _scores(scores: Scores) -> list[str]:
    values = {x: scores.values[x] for x in (*_LEGEND, *scores.values) if x in scores.values}
    rows = [
        (name, f"{value:.1%}" if name in scores.percent else f"{value:.6g}")
        for name, value in values.items()
    ]
    return [f"### {_text(scores.title)}", _table(("Score", "Value"), rows)]


def _summary(lesson: Lesson) -> str:
    editor = f"The editor {_text(lesson.editor)}" if lesson.editor else "The editor"
    if lesson.editor in _TRAINED and not lesson.facts:
        return f"It was trained further on {_TRAINED[lesson.editor]}."
    if not (number := len(lesson.facts)):
        return f"{editor} did not record which facts it was given."
    kind = "fact" if any(answer for _, answer in lesson.facts) else "material"
    summary = f"{editor} was given {number:,} {kind}{'s' * (number > 1)}"
    if lesson.sequential and number > 1 and kind == "fact":
        summary += ", one after another. A later answer to a question replaces an earlier one"
    if lesson.unwritten:
        summary += f". Nothing was written for {len(lesson.unwritten):,} of them"
    return f"{summary}."


def _edits(lesson: Lesson) -> str:
    if not any(answer for _, answer in lesson.facts):  # materials
        written = ("no" if x in lesson.unwritten else "yes" for x in range(len(lesson.facts)))
        titles = zip(count(1), (title for title, _ in lesson.facts), written)
        return _table(("Edit", "Material", "Written"), titles)
    rows = [
        (number + 1, *fact, "no" if number in lesson.unwritten else "yes")
        for number, fact in enumerate(lesson.facts)
    ]
    if lesson.unwritten:
        return _table(("Edit", "Question", "Answer", "Written"), rows)
    return _table(("Edit", "Question", "Answer"), (row[:-1] for row in rows))


def _table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [columns, ["---"] * len(columns), *([_text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(value: object) -> str:
    """One line that Markdown shows as it is. Control characters are spelled out."""
    line = " ".join(str(value).split())
    visible = "".join(x if x.isprintable() or x in "\u200c\u200d" else ascii(x)[1:-1] for x in line)
    return _MARKUP.sub(r"\\\g<0>", visible)
