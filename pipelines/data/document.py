"""The stage `data.document`."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from retentia.components.data.edits import save_records
from retentia.components.data.messages import listing, quoted
from retentia.components.data.probes import read_probes
from retentia.components.families.document.formats.blocks import count_words
from retentia.components.families.document.parts import (
    save_questions,
    split_documents,
    unanswered,
)
from retentia.orchestration import Context, stage


def _check(path: Path, questions: Path | None, columns: dict[str, str] | None) -> None:
    from retentia.components.families.document.reader import read_documents

    if questions:
        read_probes(questions, lambda _: None, columns)  # the run gives the notes
    elif columns:
        raise ValueError("`columns` names the headers of `questions`. Give both or neither.")
    read_documents(path, lambda _: None, questions)


@stage(check=_check)
def document(
    ctx: Context,
    *,
    path: Path,
    questions: Path | None = None,
    columns: dict[str, str] | None = None,
    part_words: Annotated[int, Field(ge=10)] = 120,
) -> None:
    """Read a document, or a folder of them, and split it into parts to teach.

    Each part is a record and a sample. Every heading starts a part, and a longer section is cut
    between paragraphs, then sentences, then words. In scripts without spaces, a character counts as
    a word. A part begins with its headings, or else with the file's name.

    Each line is made to stand alone. A table's row names its columns, as `Vessel: Petrel; Cars:
    52`. An item of a nested list takes its parent in front, unless that has over 25 words, and so
    does the text of a definition, a tab or an admonition. A link keeps its web, mail or phone
    address, and a superscript becomes `10^6`. What is left out is named in a note:

    - Plain text: headings are underlined lines, `#` lines, and short lines alone above prose.
    - Markdown, MDX and notebooks may have the markup of MkDocs, MyST, Docusaurus and VitePress.
      Front matter other than `title`, template tags, MDX's imports and components, and a notebook's
      outputs are left out.
    - reStructuredText: Sphinx's roles and directives are reduced to their text. What `include` and
      autodoc would fetch is left out.
    - HTML: hidden and struck-out text, menus and pictures are left out, but alt text and the panels
      of tabs stay. Of a page with a `main` element only that is read. Linked style sheets and
      scripts are not loaded, so text that only they hide is read.
    - DOCX: footnotes and text boxes follow their paragraph. Page headers and footers, comments,
      tracked deletions, hidden text, equations, pictures and automatic numbering are left out.
    - PDF: headings are lines in larger type, and tables are text that stands in columns. Page
      numbers and running heads are left out, and displayed equations come out in pieces.
    - A folder is read with its subfolders, by name, with `2` before `10`. Hidden files, files of
      other kinds or without text, redirects, and a site's build files such as `_build` and
      `node_modules` are skipped.

    A file that needs a password, a damaged one and an old `.doc` are refused, also within a folder.
    A scanned PDF or an empty file is refused if it is all that is given. The limits are 1,000,000
    words in all, 128 MiB for a PDF or DOCX file, and 16 MiB for any other. Tables in plain text do
    not name their columns, and nor does one of two columns without a marked header. In PDF and
    plain text, a hyphen at a line's end is removed unless the document suggests a compound. Code
    loses its indentation, and the known abbreviations are mostly English.

    Args:
        path: A text, Markdown, MDX, reStructuredText, HTML, PDF or DOCX file or a notebook, or a
            folder with such files.
        questions: A table with the columns question and answer, and optionally aliases (`a|b`),
            or a SQuAD file. They are only for scoring.
        columns: That table's own headers, such as `{question: Frage}`.
        part_words: The most words in a part, besides its headings.
    """
    from retentia.components.families.document.reader import read_documents

    asked = read_probes(questions, ctx.note, columns) if questions else []
    documents = read_documents(path, ctx.note, questions)
    parts = split_documents(documents, part_words)
    save_records(parts, ctx.output)
    save_questions(asked, ctx.output)
    if missing := unanswered(asked, parts):
        ctx.note(
            f"The document does not hold the answer, as worded, to {len(missing)} of "
            f"{len(asked)} questions: {listing([quoted(x.question, 100) for x in missing], 20)}. "
            "They are scored all the same. Add the document's wording to their aliases."
        )
    words = sum(count_words(block.text) for each in documents for block in each.blocks)
    ctx.log({"files": len(documents), "parts": len(parts), "words": words, "questions": len(asked)})
    ctx.log_samples([{"title": part.title, "text": part.text} for part in parts])
