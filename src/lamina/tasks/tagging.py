"""A tag for each word, which is read at the word's first piece.

A row is a sentence, and a sample is a word, whose id is its place among all words of the split. A batch has a row for
each window, and all windows of a sentence are in one batch.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from lamina.data.cuts import whole_rows
from lamina.data.prepared import PreparedSplit
from lamina.data.source import Indices
from lamina.errors import a_few, notify
from lamina.inputs.kind import by_length
from lamina.inputs.text import BATCH_TOKENS
from lamina.models.head import NEVER
from lamina.models.layered import LayeredModel, State
from lamina.models.network import Network
from lamina.models.words import encode_words
from lamina.tasks.classification import score_logits
from lamina.tasks.entities import entity_codes
from lamina.tasks.examples import SplitExamples
from lamina.tasks.language import IGNORED
from lamina.tasks.rows import tokenizer_of
from lamina.tasks.softening import taught, teaching
from lamina.tasks.task import Batch, Task

UNKNOWN = -1
"""The label of a word whose tag is neither the training data's nor the model's. No prediction is right for it."""


@dataclass(frozen=True)
class TaggedBatch(Batch):
    """`labels` is `[windows, tokens]`, and `IGNORED` but at the first pieces."""

    words: dict[str, NDArray[Any]] = field(default_factory=dict)
    """For each word, in the order of `labels`: `sample_id`, `label`, its sentence's `row`, `opens` if it is the first
    of that, and with entities the code of its `tag`."""
    codes: NDArray[np.int32] | None = None
    """With entities, that of each of the head's outputs."""


class Sentences(SplitExamples):
    def __init__(self, split: PreparedSplit, network: Network) -> None:
        super().__init__(split, network)
        about, self._tokenizer = split.summary, tokenizer_of(network)
        self._pieces = pieces = encode_words(self._tokenizer, split.each("words"), about.max_length)
        self._sizes = np.diff(pieces.word_starts)
        self.ids = pieces.word_starts[:-1]
        names = [*network.outputs, *sorted(set().union(*split.each("tags")) - set(network.outputs))]
        numbers = {name: names.index(name) for name in names}
        tags = np.fromiter((numbers[tag] for sentence in split.each("tags") for tag in sentence), np.int64)
        self._words: dict[str, NDArray[Any]] = {
            "label": np.where(tags < len(network.outputs), tags, UNKNOWN),
            "row": np.repeat(split.column("sample_id"), self._sizes),
            "opens": np.isin(np.arange(len(tags)), self.ids),
        }
        self._codes = entity_codes(about.classes, names)
        if self._codes is not None:
            self._words["tag"] = self._codes[tags]
        if long := int((np.diff(pieces.window_starts) > 1).sum()):
            length = self._tokenizer.length(about.max_length)
            notify(f"{long:,} of the {about.rows:,} {about.split} sentences are read in windows of {length} tokens")
        if pieces.unread:
            words = a_few([ascii(word) for word in pieces.unread], 4)
            notify(f"some {about.split} words give this model no token, and are read as an unknown one: {words}")

    def batch(self, rows: Indices) -> Batch:
        pieces = self._pieces
        windows, words = (_ranges(starts, rows) for starts in (pieces.window_starts, pieces.word_starts))
        inputs = self._tokenizer.pad(pieces.windows, windows)
        about = {"sample_id": words} | {name: one[words] for name, one in self._words.items()}
        labels = np.full(inputs["tokens"].shape, IGNORED)
        owners = np.repeat(np.arange(len(windows)), pieces.owned[windows])
        labels[owners, pieces.places[words]] = about["label"]
        ids = np.repeat(self.ids[rows], np.diff(pieces.window_starts)[rows])
        return TaggedBatch(inputs, torch.from_numpy(labels), ids, words=about, codes=self._codes)

    def groups(self, scale: int = 1) -> Iterator[list[Indices]]:
        lengths = np.add.reduceat(self._pieces.windows.lengths, self._pieces.window_starts[:-1])
        return by_length(self.rows, lengths, BATCH_TOKENS, scale)

    @property
    def samples(self) -> int:
        return int(self._sizes[self.rows].sum())

    def subset(self, max_rows: int | None) -> Self:
        """Whole sentences, until they hold so many words."""
        return self.among(self.rows[whole_rows(self._sizes[self.rows], max_rows)] if max_rows else self.rows)


def _ranges(starts: Indices, rows: Indices) -> Indices:
    return np.concatenate([np.arange(starts[row], starts[row + 1]) for row in rows])


class Tagging(Task):
    examples = Sentences

    def loss(self, model: LayeredModel, state: State, batch: Batch) -> Tensor:
        logits, soft = model.readout(state).float().flatten(0, 1), batch.softening
        labels = batch.labels.flatten().clamp(min=0)
        losses = cross_entropy(logits, labels, label_smoothing=soft.smoothing, reduction="none")
        if soft.teacher is not None and soft.teacher_share is not None:
            losses = taught(losses, logits, teaching(model, soft.teacher).flatten(0, 1), soft.teacher_share.flatten())
        kept = _has_output(logits, batch.labels.flatten())
        return losses.masked_fill(~kept, 0).sum() / kept.sum().clamp(min=1)

    def count(self, batch: Batch) -> int:
        return len(cast(TaggedBatch, batch).words["sample_id"])

    def mean(self, values: Tensor, batch: Batch) -> Tensor:
        return self.of_samples(values, batch).mean()

    def of_samples(self, values: Tensor, batch: Batch) -> Tensor:
        return values[batch.labels != IGNORED]

    def score(self, model: LayeredModel, state: State, batch: Batch) -> dict[str, Tensor]:
        words, codes = cast(TaggedBatch, batch).words, cast(TaggedBatch, batch).codes
        logits, labels = (self.of_samples(values, batch) for values in (model.readout(state), batch.labels))
        scores = score_logits(logits, labels.clamp(min=0))
        scores["loss"] = scores["loss"].masked_fill(~_has_output(logits, labels), torch.nan)
        scores["opens"] = torch.from_numpy(words["opens"])
        if codes is not None:
            scores["tag"] = torch.from_numpy(words["tag"])
            scores["predicted_tag"] = torch.from_numpy(codes)[scores["prediction"].cpu()]
        return scores

    def samples(self, batch: Batch) -> tuple[Indices, NDArray[Any]]:
        words = cast(TaggedBatch, batch).words
        return words["sample_id"], words["label"]

    def features(self, model: LayeredModel, state: State, batch: Batch, pooling: str) -> Tensor:
        return self.of_samples(state.hidden, batch)

    def columns(self, model: LayeredModel, batch: Batch) -> dict[str, NDArray[Any]]:
        return {name: values for name, values in cast(TaggedBatch, batch).words.items() if name != "opens"}


def _has_output(logits: Tensor, labels: Tensor) -> Tensor:
    """A tag that the head can never give has no finite loss."""
    return (labels >= 0) & ~(logits.gather(-1, labels.clamp(min=0)[:, None])[:, 0] < NEVER / 2)
