import random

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
