"""From sentences that are already split into words to a network's input, in windows that leave no word out."""

import bisect
import itertools
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lamina.models.tokens import Encoded, Tokenizer, check_max_length

_SENTENCES_AT_ONCE = 512
_LONGEST_WORD = 10_000
"""In characters. No window holds the rest."""


@dataclass(frozen=True)
class Pieces:
    """Each word is read in one window, and may be context in others."""

    windows: Encoded
    owned: NDArray[np.int64]
    """For each window, how many words are read in it."""
    places: NDArray[np.int64]
    """For each word, that of its first piece in its window."""
    window_starts: NDArray[np.int64]
    word_starts: NDArray[np.int64]
    """`[sentences + 1]`: the first window and the first word of each sentence."""
    unread: list[str]
    """The words that gave no piece, and got the unknown token."""


def encode_words(tokenizer: Tokenizer, sentences: Iterable[Sequence[str]], max_length: int | None) -> Pieces:
    frame = tokenizer.library("a", return_special_tokens_mask=True)
    own = np.flatnonzero(np.logical_not(frame["special_tokens_mask"]))
    before, after = frame["input_ids"][: own[0]], frame["input_ids"][own[-1] + 1 :]
    length, added = tokenizer.length(max_length), len(before) + len(after)
    check_max_length(length, added)
    tokens, unread = array("i"), dict[str, None]()
    lengths, owned, places, window_starts, word_starts = (array("q", start) for start in ([], [], [], [0], [0]))
    for words in _in_pieces(tokenizer, sentences, unread):
        *firsts, total = itertools.accumulate(map(len, words), initial=0)
        pieces = list(itertools.chain.from_iterable(words))
        for start, read in windows_of(firsts, total, length - added):
            tokens.extend(window := [*before, *pieces[start : start + length - added], *after])
            lengths.append(len(window))
            owned.append(len(read))
            places.extend(len(before) + firsts[word] - start for word in read)
        window_starts.append(len(lengths))
        word_starts.append(len(places))
    sizes = np.array(lengths)
    within = np.arange(len(tokens)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    special = (within < len(before)) | (within >= np.repeat(sizes, sizes) - len(after))
    encoded = Encoded(tokenizer.checked(np.array(tokens)), np.zeros(len(tokens), np.int8), special, sizes, 0)
    return Pieces(encoded, np.array(owned), np.array(places), np.array(window_starts), np.array(word_starts), [*unread])


def windows_of(firsts: Sequence[int], total: int, room: int) -> Iterator[tuple[int, range]]:
    """The piece at which each window starts, and the words that are read in it. `firsts` are their first pieces.

    Windows overlap, so that a word has about a quarter of one on either side, where its sentence goes on.
    """
    word, margin = 0, room // 4
    while word < len(firsts):
        start = firsts[bisect.bisect_left(firsts, min(firsts[word] - margin, total - room))]
        end = len(firsts) if start + room >= total else bisect.bisect_left(firsts, start + room - margin)
        if end <= word:
            start, end = firsts[word], word + 1
        yield start, range(word, end)
        word = end


def needs_spaces(library: Any) -> bool:
    """To a byte-level tokenizer, a word without a space before it is the rest of another."""
    alone, following = library(["a", "a a"], add_special_tokens=False)["input_ids"]
    return bool(following != alone * 2)


def _in_pieces(
    tokenizer: Tokenizer, sentences: Iterable[Sequence[str]], unread: dict[str, None]
) -> Iterator[list[list[int]]]:
    """Each sentence as the pieces of each word. The words that have none are added to `unread`."""
    library, rest = tokenizer.library, iter(sentences)

    def pieces_of(texts: list[str]) -> list[list[int]]:
        return list(library(texts, add_special_tokens=False, verbose=False)["input_ids"])

    space = " " * needs_spaces(library)
    unknown = next((one for one in (library.unk_token_id, library.eos_token_id) if one is not None), 0)
    while lot := list(itertools.islice(rest, _SENTENCES_AT_ONCE)):
        words = list(dict.fromkeys(itertools.chain.from_iterable(lot)))
        known = dict(zip(words, pieces_of([space + word[:_LONGEST_WORD] for word in words]), strict=True))
        unread |= dict.fromkeys(word for word in words if not known[word])
        yield from ([known[word] or [unknown] for word in sentence] for sentence in lot)
