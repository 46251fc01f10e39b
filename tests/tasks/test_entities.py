"""F1 by entity, and the windows of long sentences."""

import itertools

import numpy as np
import pytest

from lamina.models.words import windows_of
from lamina.tasks.entities import entity_codes, entity_f1


def f1(true, predicted):
    """Of tags with spaces between them, and `|` between sentences."""
    tags = [text.replace("|", " ").split() for text in (predicted, true)]
    opens = np.array([place == 0 for one in true.split("|") for place, _ in enumerate(one.split())])
    return entity_f1(*entity_codes(["O"], [*tags[0], *tags[1]]).reshape(2, -1), opens)


@pytest.mark.parametrize(
    ("true", "predicted", "expected"),
    [
        ("O O O B-MISC I-MISC I-MISC O | B-PER I-PER O", "O O B-MISC I-MISC I-MISC I-MISC O | B-PER I-PER O", 1 / 2),
        ("B-A I-A O B-A", "I-A I-A O I-A", 1),
        ("B-A B-A", "B-A I-A", 0),
        ("B-A | B-A", "B-A | I-A", 1),
        ("B-A I-A B-B", "B-A I-A I-B", 1),
        ("B-A I-A B-A", "B-A E-A S-A", 1),
        ("B-A L-A U-A", "B-A I-A B-B", 1 / 2),
        ("B I O B", "B I O O", 2 / 3),
        ("B-creative-work O", "B-creative-art O", 0),
        ("O O", "O O", np.nan),
    ],
)
def test_an_entity_is_right_if_its_kind_and_both_its_ends_are(true, predicted, expected):
    assert f1(true, predicted) == pytest.approx(expected, nan_ok=True)


def test_parts_of_speech_are_no_entities():
    assert entity_codes(["NOUN", "O", "S"], ["NOUN"]) is None


@pytest.mark.parametrize("room", [1, 2, 5, 16, 60])
def test_every_word_is_read_in_exactly_one_window_that_holds_its_first_piece(room):
    random = np.random.default_rng(room)
    for _ in range(200):
        sizes = random.choice([1, 1, 1, 2, 3, 40], random.integers(1, 30))
        *firsts, total = itertools.accumulate(sizes.tolist(), initial=0)
        windows = list(windows_of(firsts, total, room))
        assert [word for _, words in windows for word in words] == list(range(len(sizes)))
        assert all(start <= firsts[word] < start + room for start, words in windows for word in words)
        assert total > room or windows == [(0, range(len(sizes)))]


def test_a_word_at_the_edge_of_a_window_is_read_in_the_next_with_its_neighbours():
    assert list(windows_of(range(16), 16, 8)) == [(0, range(6)), (4, range(6, 10)), (8, range(10, 16))]
