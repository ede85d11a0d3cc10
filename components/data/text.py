"""A file's bytes as text, in the encodings that editors and spreadsheets write."""

import codecs
import re
from pathlib import Path

from retentia.components.data.messages import DataError, Note, quoted

# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
BINARY_SIGNATURES = {
    b"PK\x03\x04": "a workbook or zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel or Word file",
    b"PAR1": "a Parquet file",
    b"\x1f\x8b": "a gzip archive",
    b"%PDF": "a PDF file",
    b"{\\rtf": "a rich text file",
}
CODE_FENCE = re.compile(r"(?P<before>\s*)```\w* *(?P<body>\n.*\n)```\s*", re.DOTALL)
RESAVE = "Save it as UTF-8 text (in a spreadsheet: CSV UTF-8)."


def read_text(path: Path, note: Note) -> str:
    """The file's text, with every line ending as a line feed. An empty file is refused."""
    if path.is_dir():
        raise DataError.at(path, None, "this is a folder. Name a file in it.")
    if not path.exists():
        raise DataError.at(path, None, "there is no such file. Check the path.")
    data = path.read_bytes()
    for signature, kind in BINARY_SIGNATURES.items():
        if data.startswith(signature):
            raise DataError.at(path, None, f"this is {kind}, not plain text. {RESAVE}")
    text = _unify_line_ends(_decode(path, data, note))
    # Joining files leaves byte order marks inside, and `copy` adds DOS's end-of-file mark.
    text = re.sub("(?m)^\ufeff+", "", text).removesuffix("\x1a")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise DataError.at(path, line, f"there is binary data here. {RESAVE}")
    if fenced := CODE_FENCE.fullmatch(text):
        note(f"{path.name}: skipped the Markdown code fence around the text.")
        text = fenced["before"] + fenced["body"]  # the lines keep their numbers
    if not text.strip():
        raise DataError.at(path, None, "the file is empty. Fill it, or name another file.")
    return text


def _decode(path: Path, data: bytes, note: Note) -> str:
    encoding = _evident_encoding(data)
    try:
        return data.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        before = _unify_line_ends(data[: error.start].decode(encoding or "utf-8"))
        line = before.count("\n") + 1
    refusal = DataError.at(
        path, line, f"the text is not valid {(encoding or 'utf-8').upper()} here. {RESAVE}"
    )
    # With proper UTF-8 elsewhere in the file, either reading would garble a part of it.
    if encoding or not data.decode("utf-8", errors="ignore").isascii():
        raise refusal
    try:
        text = data.decode("cp1252")
    except UnicodeDecodeError:
        raise refusal from None
    word = next(word for word in re.split(r"[ \t\r\n,;]", text) if not word.isascii())
    note(
        f"{path.name} is not UTF-8 and was read as Windows-1252, which gives {quoted(word)} on "
        f"line {line}. If that is wrong, save the file as UTF-8."
    )
    return text


def _evident_encoding(data: bytes) -> str | None:
    for mark, encoding in BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero byte beside each ASCII character.
    even, odd = data[0:200:2], data[1:200:2]
    if odd.count(0) > len(odd) / 2 > even.count(0):
        return "utf-16-le"
    if even.count(0) > len(even) / 2 > odd.count(0):
        return "utf-16-be"
    return None


def _unify_line_ends(text: str) -> str:
    # CR CR LF is what Python's csv module writes on Windows without `newline=""`.
    return re.sub(r"\r{0,2}\n|\r", "\n", text)
