import random

import pytest

from retentia.components.data.wording import content_words
from retentia.components.families.document.pieces import pieces


def of_words(most):
    return lambda text: len(text.split()) <= most


def test_pieces_fit_and_lose_no_word():
    draws = random.Random(0)
    for _ in range(200):
        joints = draws.choices([" ", " and ", ", ", ", which ", "; ", " in ", " (", ") "], k=25)
        sentence = "".join(f"w{number}{joint}" for number, joint in enumerate(joints)) + "end."
        found = pieces(sentence, of_words(8))
        assert all(map(of_words(8), found))
        assert content_words(" ".join(found)) == content_words(sentence)


def test_a_script_without_spaces_is_cut_too():
    found = pieces("水车" * 20 + "，" + "磨坊" * 4 + "。", lambda text: len(text) <= 12)
    assert max(map(len, found)) <= 12 and "磨坊" * 4 in found[-1]


def test_main_clauses_part_even_where_they_fit():
    assert pieces("Pia grows peas in Vale, but Milo sells beans in Orm.", of_words(30)) == [
        "Pia grows peas in Vale.",
        "Milo sells beans in Orm.",
    ]
    assert pieces("iPods hold songs, films and books", of_words(30)) == [
        "iPods hold songs, films and books"
    ]


def test_a_stub_takes_in_some_of_its_neighbour():
    sentence = "In the wet spring of 1931, Pia Lund sold the old mill to a rich barley farmer."
    assert pieces(sentence, of_words(12)) == [
        "In the wet spring of 1931, Pia Lund sold the old mill.",
        "Pia Lund sold the old mill to a rich barley farmer.",
    ]


@pytest.mark.parametrize(
    "sentence",
    [
        "Do not open the rear panel, remove the filter, touch the element or pour water into it.",
        "Members get a refund of all their fees at the end of the year, unless they were expelled.",
        "Aspirin, ibuprofen, naproxen, diclofenac, and celecoxib mustn't be given to children.",
        "Delete the old data folder by hand, but not before the backup has finished running.",
        "If it rains, the ferry stays in the port of Orm; the buses leave from the old square.",
        f"Reset the password that you were given at https://example.org/{'x' * 80} today.",
    ],
)
def test_what_a_cut_would_falsify_stays_whole(sentence):
    assert pieces(sentence, lambda text: len(text) <= 50) == [sentence]


def test_each_piece_of_a_row_or_a_list_has_its_head():
    assert pieces("Vessel: Marigold; Built: 1998; Cars: 52; Captain: Oda Brenn", of_words(6)) == [
        "Vessel: Marigold; Built: 1998; Cars: 52",
        "Vessel: Marigold; Captain: Oda Brenn",
    ]
    assert pieces("Never do this: leave the stove on; store petrol indoors.", of_words(7)) == [
        "Never do this: leave the stove on",
        "Never do this: store petrol indoors.",
    ]


def test_an_initial_or_a_unit_is_no_denial():
    halves = ["T. E. Orm dug 900 t of ore at the old mine", "Vale sold it to the foundry"]
    assert pieces(", and ".join(halves), lambda text: len(text) <= 50) == [f"{x}." for x in halves]
