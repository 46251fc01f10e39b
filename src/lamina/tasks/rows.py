"""Rows that each hold an image, or a text or a pair of texts."""

import warnings
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from lamina.data.prepared import PreparedSplit
from lamina.data.source import Indices
from lamina.errors import InputError, Notice
from lamina.models.network import Network
from lamina.models.preprocess import Preprocess
from lamina.models.tokens import Encoded, Tokenizer
from lamina.tasks.examples import Batch, SplitExamples

# Beyond these a CPU gains no speed, and memory grows.
BATCH_ROWS, BATCH_PIXEL_VALUES, BATCH_TOKENS = 128, 8 * 3 * 224 * 224, 1024
SORTED_ROWS = 1024
"""Texts are sorted by length this many at a time: padding all but vanishes, and the cache stays in the file's order."""


class ImageExamples(SplitExamples):
    def __init__(self, split: PreparedSplit, network: Network) -> None:
        super().__init__(split, network)
        self.preprocess = preprocess_of(network)
        self.labels = _labels(split)

    def batch(self, rows: Indices) -> Batch:
        return Batch(self.preprocess(self.split.images(rows)), self.labels[torch.tensor(rows)], self.ids[rows])

    def groups(self, scale: int = 1) -> Iterator[list[Indices]]:
        values = self.preprocess.example()["pixels"][0].numel()
        return self._in_batches_of(scale * max(1, min(BATCH_ROWS, BATCH_PIXEL_VALUES // values)))


class TextExamples(SplitExamples):
    def __init__(self, split: PreparedSplit, network: Network) -> None:
        super().__init__(split, network)
        self._tokenizer = tokenizer_of(network)
        self._encoded = encode_split(split, self._tokenizer)
        self.labels = _labels(split)

    def batch(self, rows: Indices) -> Batch:
        return Batch(self._tokenizer.pad(self._encoded, rows), self.labels[torch.tensor(rows)], self.ids[rows])

    def groups(self, scale: int = 1) -> Iterator[list[Indices]]:
        for (rows,) in self._in_batches_of(SORTED_ROWS * scale):
            rows = rows[np.argsort(-self._encoded.lengths[rows], kind="stable")]
            batches = []
            while len(rows):
                size = max(1, scale * BATCH_TOKENS // int(self._encoded.lengths[rows[0]]))
                batches.append(rows[:size])
                rows = rows[size:]
            yield batches


def row_examples(split: PreparedSplit, network: Network) -> SplitExamples:
    return TextExamples(split, network) if split.has("text") else ImageExamples(split, network)


def preprocess_of(network: Network) -> Preprocess:
    if network.preprocess is None:
        raise InputError("the data is images, and the model reads only text; choose another model")
    return network.preprocess


def tokenizer_of(network: Network) -> Tokenizer:
    if network.tokenizer is None:
        raise InputError("the data is text, and the model reads only images; choose another model")
    return network.tokenizer


def encode_split(split: PreparedSplit, tokenizer: Tokenizer) -> Encoded:
    about = split.summary
    pairs = split.texts(column="text_pair") if split.has("text_pair") else None
    encoded = tokenizer.encode(split.texts(), pairs, about.max_length)
    if len(empty := np.flatnonzero(encoded.lengths == 0)):
        row = split.column("sample_id")[empty[0]] + 1
        raise InputError(f"row {row} of the {about.split} data gives this model no token; remove it, or give it a text")
    if encoded.truncated:
        share = f"{encoded.truncated:,} of the {about.rows:,} {about.split} texts"
        warnings.warn(f"{share} are cut short at {tokenizer.length(about.max_length)} tokens", Notice, 1)
    return encoded


def _labels(split: PreparedSplit) -> Tensor:
    if not split.has("label"):
        return torch.empty(0)
    return torch.tensor(split.column("label"), dtype=torch.long if split.summary.classes else torch.float32)
