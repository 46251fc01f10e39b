"""From text to a network's input. Padding is always on the right, and is told by length, never by a token's id."""

import copy
import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lamina.errors import InputError
from lamina.models.layered import Inputs
from lamina.models.shortening import Shortener
from lamina.store.records import digest_of

_TEXTS_AT_ONCE = 128
_PIECE, _CONTEXT = 100_000, 200
_PADDING = "<|padding|>"
_WORD_END = re.compile(r"(?<=[^\W\d_]) (?=[^\W\d_])")


@dataclass(frozen=True)
class Encoded:
    """The tokens of many texts, end to end."""

    tokens: NDArray[np.int32]
    segments: NDArray[np.int8]
    """Which text of a pair each token is from."""
    special: NDArray[np.bool_]
    lengths: NDArray[np.int64]
    truncated: int
    """How many texts were cut short."""

    @functools.cached_property
    def starts(self) -> NDArray[np.int64]:
        return np.cumsum(self.lengths) - self.lengths


def check_max_length(length: int, added: int) -> None:
    if length <= added:
        raise InputError(f"`max_length` is {length}, and the tokenizer's own tokens take {added}; raise it")


@dataclass(frozen=True)
class Tokenizer:
    library: Any
    """A tokenizer of transformers."""
    longest: int
    """The most tokens that the model takes."""
    vocabulary: int
    """The rows of the model's embedding."""

    def length(self, asked: int | None) -> int:
        if asked and asked > self.longest:
            raise InputError(f"`max_length` is {asked}, and the model takes at most {self.longest} tokens; lower it")
        return asked or self.longest

    def encode(self, texts: Sequence[str], pairs: Sequence[str] | None, max_length: int | None) -> Encoded:
        length = self.length(max_length)
        check_max_length(length, self.library.num_special_tokens_to_add(pair=pairs is not None))
        kinds = {"input_ids": np.int32, "token_type_ids": np.int8, "special_tokens_mask": np.bool_}
        parts: dict[str, list[NDArray[Any]]] = {name: [] for name in kinds}
        sizes: list[int] = []
        truncated, shortener = 0, Shortener(self._plain, keep_end=self.library.truncation_side == "left")
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            lot = slice(start, start + _TEXTS_AT_ONCE)
            if pairs is None:
                given = [[shortener.text(text, length) for text in texts[lot]]]
            else:
                both = [shortener.pair(*pair, length) for pair in zip(texts[lot], pairs[lot], strict=True)]
                given = [list(column) for column in zip(*both, strict=True)]
            options = {"return_token_type_ids": True, "return_special_tokens_mask": True, "verbose": False}
            encoded = self.library(*given, **options)
            if too_long := sum(len(row) > length for row in encoded["input_ids"]):
                truncated += too_long
                encoded = self.library(*given, truncation=True, max_length=length, **options)
            sizes += map(len, encoded["input_ids"])
            for name, kind in kinds.items():
                parts[name].append(np.fromiter(itertools.chain.from_iterable(encoded[name]), kind))
        tokens, segments, special = (np.concatenate(parts[name]) for name in kinds)
        return Encoded(self.checked(tokens), segments, special, np.array(sizes, np.int64), truncated)

    def pad(self, encoded: Encoded, rows: NDArray[np.int64]) -> Inputs:
        """`tokens`, `segments`, `mask` and `content`, each `[rows, tokens]`."""
        lengths = encoded.lengths[rows, None]
        places = np.arange(lengths.max())
        mask = places < lengths
        index = encoded.starts[rows, None] + places * mask
        content = mask & ~encoded.special[index]
        arrays = {
            "tokens": np.where(mask, encoded.tokens[index], self._padding).astype(np.int64),
            "segments": (encoded.segments[index] * mask).astype(np.int64),
            "mask": mask,
            # An empty text has only its special tokens to average.
            "content": np.where(content.any(axis=1, keepdims=True), content, mask),
        }
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def __call__(self, texts: Sequence[str], pairs: Sequence[str] | None = None) -> Inputs:
        return self.pad(self.encode(texts, pairs, None), np.arange(len(texts)))

    def stream(self, text: str, at_least: int | None = None) -> NDArray[np.int32]:
        """The tokens of one long text, without special tokens. With `at_least`, the rest may be left unread."""
        parts, count = [np.empty(0, np.int32)], 0
        for part in self._pieces(text):
            parts.append(np.array(part, np.int32))
            if at_least and (count := count + len(part)) >= at_least:
                break
        return self.checked(np.concatenate(parts))

    def endings(self, texts: Sequence[str], max_length: int | None) -> Encoded:
        """The last tokens of each text, without special ones, as a language model's windows hold them."""
        length, shortener = self.length(max_length), Shortener(self._plain, keep_end=True)
        whole = [self.stream(shortener.text(text, length)) for text in texts]
        parts = [tokens[-length:] for tokens in whole]
        tokens, lengths = np.concatenate(parts), np.array([len(part) for part in parts], np.int64)
        truncated = sum(len(part) < len(all_of_it) for part, all_of_it in zip(parts, whole, strict=True))
        zeros = np.zeros(len(tokens), np.int8)
        return Encoded(tokens, zeros, zeros.astype(np.bool_), lengths, truncated)

    def with_own_padding(self) -> "Tokenizer":
        """With a padding token that has no other use. An end-of-text token would also be the last of some texts."""
        library = copy.deepcopy(self.library)
        others = [token for role, token in library.special_tokens_map.items() if role != "pad_token"]
        if library.pad_token is None or library.pad_token in others:
            library.add_special_tokens({"pad_token": _PADDING})
        return replace(self, library=library, vocabulary=max(self.vocabulary, library.pad_token_id + 1))

    def digest(self) -> str:
        """Equal for two that make the same `stream` of any text."""
        # A call resets the truncation and padding that the library's description includes.
        probe, backend = self._plain("A probe."), getattr(self.library, "backend_tokenizer", None)
        return digest_of(
            [type(self.library).__name__, probe, backend.to_str() if backend else self.library.get_vocab()]
        )

    def example(self) -> Inputs:
        """Two texts of different lengths, for checking a model."""
        return self(["a dog", "the cat sat on the mat"])

    def describe(self) -> str:
        return f"Text through the model's own {type(self.library).__name__} ({len(self.library):,} tokens)."

    @property
    def _padding(self) -> int:
        own = self.library.pad_token_id
        return int(own) if own is not None and own < self.vocabulary else 0

    def _pieces(self, text: str) -> Iterator[list[int]]:
        """A tokenizer needs about a hundred times a text's size in memory, so it gets the text in pieces.

        Each piece starts with the end of the one before, because some tokenizers treat the start of a text specially.
        """
        start = 0
        while start < len(text):
            ends = (match.start() for match in _WORD_END.finditer(text, start + _PIECE))
            end = next((end for end in ends if self._is_boundary(text, end)), len(text))
            context = text[max(0, start - _CONTEXT) : start]
            yield self._plain(context + text[start:end])[len(self._plain(context)) :]
            start = end

    def _is_boundary(self, text: str, place: int) -> bool:
        before = self._plain(text[place - _CONTEXT : place])
        return self._plain(text[place - _CONTEXT : place + _CONTEXT])[: len(before)] == before

    def _plain(self, text: str) -> list[int]:
        return list(self.library(text, add_special_tokens=False, verbose=False)["input_ids"]) if text else []

    def checked(self, tokens: NDArray[np.int32]) -> NDArray[np.int32]:
        if len(tokens) and tokens.max() >= self.vocabulary:
            raise InputError(
                f"the tokenizer gives the token {tokens.max()}, and the model knows only {self.vocabulary}; "
                "use the tokenizer that belongs to the model, or raise `args.vocab_size`"
            )
        return tokens
