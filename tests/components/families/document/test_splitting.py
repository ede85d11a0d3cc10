import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from retentia.components.data.edits import load_materials, save_records
from retentia.components.families.document.formats.blocks import Block, Document
from retentia.components.families.document.parts import (
    Part,
    read_part,
    sentences,
    split_documents,
)

ENDINGS = st.lists(st.sampled_from(["", "", "", ".", "?", ":", ","]), min_size=1, max_size=45)


def texts(*blocks, limit):
    return [part.text for part in split_documents([Document("a/guide.md", blocks)], limit)]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.sampled_from([0, 0, 0, 1, 2, 3]), ENDINGS)), st.integers(1, 30))
def test_the_parts_hold_the_documents_words_in_order_and_none_is_over_the_limit(shapes, limit):
    blocks = [
        Block(" ".join(f"W{row}x{n}{end}" for n, end in enumerate(endings)), level)
        for row, (level, endings) in enumerate(shapes)
    ]
    found = []
    for text in texts(*blocks, limit=limit):
        part = read_part(text)
        body = [word for line in part.paragraphs for x in line for word in x.split()]
        assert 0 < len(body) <= limit
        found += [x for x in " ".join(part.headings).split() if x not in {*found, "guide"}] + body
    assert found == [word for block in blocks for word in block.text.split()]


def test_cuts_fall_at_headings_then_paragraphs_then_sentences_then_words():
    assert texts(
        Block("Before."),
        Block("Boats", 1),
        Block("Fares", 2),
        Block("One two."),
        Block("One two. Three four."),
        Block("Crew > Cooks", 2),
        Block("One two three. Four five six. One two three four five six seven."),
        limit=5,
    ) == [
        "guide\nBefore.",
        "Boats > Fares\nOne two.",
        "Boats > Fares\nOne two. Three four.",
        "Boats > Crew › Cooks\nOne two three.",
        "Boats > Crew › Cooks\nFour five six.",
        "Boats > Crew › Cooks\nOne two three four five",
        "Boats > Crew › Cooks\nsix seven.",
    ]


def test_a_line_that_announces_a_list_stays_with_it():
    lines = map(Block, ["One two three.", "We sell:", "Hot soup"])
    assert texts(*lines, limit=5) == ["guide\nOne two three.", "guide\nWe sell:\nHot soup"]


def test_a_script_without_spaces_is_cut_by_characters_and_gains_no_spaces():
    parts = texts(Block("船很大。它是红的。渡轮每天早上六点出发。"), limit=7)
    assert parts == ["guide\n船很大。它是红的。", "guide\n渡轮每天早上六", "guide\n点出发。"]


def test_files_whose_names_differ_only_in_punctuation_get_distinct_titles(tmp_path):
    documents = [Document(name, (Block("Text."),)) for name in ("a-b.md", "A_b.md")]
    save_records(split_documents(documents, 10), tmp_path)
    titles = [part.title for part in load_materials("document", tmp_path)]
    assert titles == ["a-b.md, part 1", "A_b.md (2), part 1"]


@pytest.mark.parametrize(
    "expected",
    [
        ["Dr. Okafor met J. R. Varga at St. Ives.", "They left."],
        ["It is 1.8 m high, e.g. Pier No. 4.", "Really?", "No.", "Ask."],
        ["We sail at 6 p.m. on Fridays, or at 7 p.m.", "The bar is open."],
        ["Take vitamin C.", "It helps."],
        ['He said "Stop."', '"Why?" she asked.'],
        ["2. Open the door.", "14 tonnes fit."],
        ["See the U.S. Navy at example.org/a.html for more"],
        [],
    ],
)
def test_sentences_end_where_a_reader_would_end_them(expected):
    assert sentences(" ".join(expected)) == expected


def test_a_part_is_read_back_as_headings_and_sentences():
    part = read_part("Boats > Fares\nOne. Two.\nThree")
    assert part == Part(("Boats", "Fares"), (("One.", "Two."), ("Three",)))
