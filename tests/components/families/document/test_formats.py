"""Each format gives the same blocks for the same content. A heading is shown as `#` per level."""

import textwrap

import docx
import pytest
from docx.opc.constants import CONTENT_TYPE, RELATIONSHIP_TYPE
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from pypdf import PdfWriter
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

from retentia.components.data.messages import DataError
from retentia.components.families.document.reader import read_documents

LONG = "The ferry leaves Port Maddern at six. Its café opens later, and Agnes Tolliver runs it."
PROSE = ["# Guide", "## Boats", LONG, "Red boat", "Blue boat"]
ROWS = ["Name: Petrel; Cars: 0; Fuel: oil", "Name: Marigold; Cars: 52; Fuel: oil"]
WRAPPED = textwrap.fill(LONG, 40)


def read(path, content=None, note=pytest.fail):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    (document,) = read_documents(path, note)
    return [f"{'#' * block.level} {block.text}".strip() for block in document.blocks]


def write_pdf(path, *pages, password=None):
    """A page is a list of (height, size, text)."""

    def dictionary(**items):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in items.items()})

    names = {"Subtype": "/Type1", "BaseFont": "/Helvetica", "Encoding": "/WinAnsiEncoding"}
    font = dictionary(**{key: NameObject(name) for key, name in names.items()})
    writer = PdfWriter()
    for lines in pages:
        page, stream = writer.add_blank_page(600, 800), DecodedStreamObject()
        drawn = [f"BT /F {size} Tf 50 {height} Td ({text}) Tj ET" for height, size, text in lines]
        stream.set_data("\n".join(drawn).encode("cp1252"))
        page[NameObject("/Resources")] = dictionary(Font=dictionary(F=font))
        page.replace_contents(stream)
    if password:
        writer.encrypt(password)
    writer.write(path)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("top", ["Guide\n\nBoats\n\n", "Guide\n=====\n\nBoats\n-----\n"])
def test_plain_text_is_unwrapped(tmp_path, encoding, top):
    text = f"{top}{WRAPPED}\n\n- Red boat\n* Blue boat\n".replace("\n", "\r\n")
    assert read(tmp_path / "a.txt", text.encode(encoding)) == PROSE


@pytest.mark.parametrize("lines", [[LONG, LONG], ["Phone: 555", "Fax: 556"], ["apples", "pears"]])
def test_lines_that_were_not_wrapped_stay_apart(tmp_path, lines):
    assert read(tmp_path / "a.txt", "\n".join(lines)) == lines


def test_colour_codes_ligatures_and_soft_hyphens_leave_plain_words(tmp_path):
    assert read(tmp_path / "a.txt", "\x1b[32mThe o\ufb03ce\x1b[0m fer\xadry") == [
        "The office ferry"
    ]


def test_markdown_loses_its_markup_and_keeps_placeholders_code_and_footnotes(tmp_path):
    text = (
        f"---\ntitle: Guide\n---\n## *Boats*\n{WRAPPED}\n\n- [Red](r.html) boat\n  - **Blue** boat"
        "\n\nName|Cars|Fuel\n-|-|-\nPetrel|0|oil\nMarigold|52|oil\n\n3. Run <file> `<b>`\n4. Go\n\n"
        "```\na = 1\nb = 2\n```\n<!-- draft -->\n\n[^1]: Rarely\n"
    )
    notes = []
    rest = ["3. Run <file> <b>", "4. Go", "a = 1", "b = 2", "[^1]: Rarely"]
    assert read(tmp_path / "a.md", text, notes.append) == PROSE + ROWS + rest
    assert notes == ["a.md: left out the front matter."]


def test_html_is_read_as_a_browser_shows_it(tmp_path):
    html = (
        "<!doctype html><html><head><title>Guide</title><style>p {}</style></head><body>"
        f"<nav>Home</nav><h2>Boats</h2><script>go()</script><p>{WRAPPED}<ul><li>R<b>ed</b>&nbsp;"
        "boat<li>Blue boat</ul><table><caption>Fleet</caption><tr><th>Name<th>Cars<th>Fuel"
        "<tr><td>Petrel<td>0<td rowspan=2>oil<tr><td>Marigold<td>52</table>"
        "<table><tr><th>Weight<td>10<sup>3</sup> kg<tr><th>Crew<td>9</table></body></html>Late"
    )
    notes = []
    rest = ["Weight: 10^3 kg", "Crew: 9", "Late"]
    assert read(tmp_path / "a.html", html, notes.append) == [*PROSE, "Fleet", *ROWS, *rest]
    assert notes == ["a.html: left out navigation menus (1)."]


def test_stacked_headers_are_joined_and_an_unused_one_is_kept(tmp_path):
    html = (
        "<table><tr><th rowspan=2>Boat<th colspan=2>Fare<tr><th>adult<th>child"
        "<tr><td colspan=3>Summer<tr><td>Petrel<td>17<td></table>"
    )
    assert read(tmp_path / "a.html", html) == ["Summer", "Boat: Petrel; Fare adult: 17", "child"]


@pytest.mark.parametrize("saved_as", ["windows-1251", "utf-8", "utf-16"])
def test_html_may_declare_its_encoding(tmp_path, saved_as):
    html = '<meta charset="windows-1251"><p>Паром'
    assert read(tmp_path / "a.html", html.encode(saved_as)) == ["Паром"]


def test_a_word_file_keeps_headings_lists_and_tables_in_order(tmp_path):
    document = docx.Document()
    document.add_heading("Guide", 0)
    document.add_heading("Boats", 1)
    document.add_paragraph(LONG)
    for item in PROSE[3:]:
        document.add_paragraph(item, "List Bullet")
    table = document.add_table(3, 3)
    table.cell(1, 2).merge(table.cell(2, 2))
    for n, text in enumerate(["Name", "Cars", "Fuel", "Petrel", "0", "oil", "Marigold", "52"]):
        table.cell(*divmod(n, 3)).text = text
    document.add_paragraph("End.")
    document.save(tmp_path / "a.docx")
    assert read(tmp_path / "a.docx") == [*PROSE, *ROWS, "End."]


def test_a_word_file_keeps_insertions_controls_text_boxes_and_footnotes(tmp_path):
    def paragraph(text):
        return f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>"

    document = docx.Document()
    body = (
        f"<w:sdt {nsdecls('w')}><w:sdtContent><w:p><w:del><w:r><w:delText>Old</w:delText></w:r>"
        '</w:del><w:ins><w:r><w:t>New</w:t><w:footnoteReference w:id="2"/></w:r></w:ins><w:r>'
        f"<w:pict><w:txbxContent>{paragraph('Box')}</w:txbxContent></w:pict></w:r></w:p>"
        "</w:sdtContent></w:sdt>"
    )
    document.element.body.insert(0, parse_xml(body))
    footnote = f'<w:footnote w:id="2">{paragraph("Foot")}</w:footnote>'
    xml = f"<w:footnotes {nsdecls('w')}>{footnote}</w:footnotes>".encode()
    part = Part(PackURI("/word/footnotes.xml"), CONTENT_TYPE.WML_FOOTNOTES, xml)
    document.part.relate_to(part, RELATIONSHIP_TYPE.FOOTNOTES)
    document.sections[0].header.paragraphs[0].text = "Draft"
    document.save(tmp_path / "a.docx")
    notes = []
    assert read(tmp_path / "a.docx", note=notes.append) == ["New", "Foot", "Box"]
    assert notes == ["a.docx: left out page headers or footers (1), tracked deletions (1)."]


def test_a_pdf_is_joined_across_lines_hyphens_and_pages(tmp_path):
    first = [(760, 20, "Guide"), (730, 14, "Boats")]
    first += [(700, 10, "The ferry leaves Port Maddern at six. Its ca-")]
    first += [(688, 10, "fé opens later, and Agnes Tolliver runs it."), (30, 10, "Page 1")]
    first[-1:-1] = [(660, 10, "All is well. It is known to be the most well-")]
    second = [(760, 10, "known boat."), (748, 10, "• Red boat"), (30, 10, "Page 2")]
    notes = []
    assert read(write_pdf(tmp_path / "a.pdf", first, second, []), note=notes.append) == [
        *PROSE[:3],
        "All is well. It is known to be the most well-known boat.",
        "Red boat",
    ]
    assert notes == [
        "a.pdf has no text on page 3. A scanned page needs OCR first.",
        "a.pdf: left out page numbers and running heads: 'Page 1', 'Page 2'.",
    ]


def test_scanned_encrypted_and_truncated_pdfs_are_refused(tmp_path):
    page = [(700, 10, "Text.")]
    with pytest.raises(DataError, match=r"a\.pdf: the PDF has no text.*OCR"):
        read(write_pdf(tmp_path / "a.pdf", [], []))
    with pytest.raises(DataError, match=r"b\.pdf: the PDF is encrypted"):
        read(write_pdf(tmp_path / "b.pdf", page, password="open"))
    with pytest.raises(DataError, match=r"c\.pdf: .*damaged"):
        read(tmp_path / "c.pdf", write_pdf(tmp_path / "c.pdf", page).read_bytes()[:300])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.doc", b"\xd0\xcf\x11\xe0", "old .doc format"),
        ("a.docx", b"\xd0\xcf\x11\xe0", "has a password"),
        ("a.docx", b"PK\x03\x04cut", "damaged"),
        ("a.odt", b"x", "not read as a document"),
        ("a.pdf", b"", "empty"),
        ("a.txt", b" \n", "empty"),
        ("a.html", b"<title>App</title><script>go()</script>", "empty"),
        pytest.param("a.html", b"<div>" * 1500 + b"x", "nested too deeply", id="deep"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_its_name_and_cause(
    tmp_path, name, content, cause
):
    with pytest.raises(DataError, match=f"{name}: .*{cause}"):
        read(tmp_path / name, content)


@pytest.mark.parametrize(
    "line", ["Run python <script> now.", "Use cp <source> <dir> or <style>.", "It is 2*3*4."]
)
def test_markdown_keeps_what_only_looks_like_markup(tmp_path, line):
    text = f"{line}\n\n<script>go()</script>\n\n<b>The</b> fee<br>is 5.\n"
    assert read(tmp_path / "a.md", text) == [line, "The fee", "is 5."]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("|a|b|\n|-|-|\n|x \\| y|2|\n|ls | wc|counts|\n", "header in '|ls | wc|counts|'. "),
        ("Open.\n\n<!-- draft\n\nThe fee is 5.\n", "from 'draft The fee is 5.' on"),
    ],
)
def test_text_that_broken_markup_hides_is_named(tmp_path, text, named):
    read(tmp_path / "a.md", text, (notes := []).append)
    assert [named in note for note in notes] == [True]


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        (b'<meta charset="shift_jis">\n\x81', "SHIFT_JIS"),
        ("<meta charset=latin1><p>Zoë\n".encode() + b"<p>Zo\xeb", "UTF-8"),
    ],
)
def test_html_that_is_not_wholly_in_one_encoding_is_refused_with_its_line(tmp_path, page, cause):
    with pytest.raises(DataError, match=f"a.html, line 2: the text is not valid {cause}"):
        read(tmp_path / "a.html", page)


@pytest.mark.parametrize("name", ["latin1", "ISO-8859-1", "us-ascii"])
def test_latin_1_under_any_name_is_windows_1252(tmp_path, name):
    page = f"<meta charset={name}><p>“café” €5".encode("cp1252")
    assert read(tmp_path / "a.html", page) == ["“café” €5"]


def test_struck_out_and_hidden_text_in_a_word_file_is_not_taught(tmp_path):
    document = docx.Document()
    paragraph = document.add_paragraph("The fee is ")
    paragraph.add_run("10").font.strike = True
    paragraph.add_run("12").font.strike = False
    paragraph.add_run(" or less").font.hidden = True
    document.save(tmp_path / "a.docx")
    assert read(tmp_path / "a.docx", note=(notes := []).append) == ["The fee is 12"]
    assert notes == ["a.docx: left out struck-out text (1), hidden text (1)."]
