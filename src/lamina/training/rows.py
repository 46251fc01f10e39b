"""Which of a split's rows a run trains on, and with which labels.

Later steps draw them again, so they come from NumPy's legacy generator, whose stream is the same in every release.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lamina.data.cuts import stratified_order
from lamina.data.source import Indices
from lamina.errors import InputError
from lamina.study.schema.train import Train
from lamina.tasks.examples import Batch, Examples, SplitExamples

_SUBSETS, _NOISE = range(2)


def training_rows(labels: NDArray[Any] | None, total: int, settings: Train) -> Indices:
    """In the split's order. `labels` are the strata of the examples, if there are any."""
    if not settings.samples:
        return np.arange(total)
    start = settings.subset * settings.samples
    if start + settings.samples > total:
        asked = f"{settings.subset + 1} subsets of {settings.samples:,}" if start else f"{settings.samples:,}"
        raise InputError(f"`train.samples` asks for {asked} rows, and there are {total:,} to train on; lower it")
    # Unshuffled at 0, so that these are the rows of a cache with as many `max_rows`.
    shuffled = _stream(settings, _SUBSETS).permutation(total) if settings.sample_seed else np.arange(total)
    order = shuffled[stratified_order(np.zeros(total) if labels is None else labels[shuffled])]
    return np.sort(order[start : start + settings.samples])


def noisy_labels(labels: NDArray[Any], classes: int, settings: Train) -> NDArray[Any]:
    """A drawn class may be the true one. A row that is redrawn at one level of noise is so at every higher one."""
    stream = _stream(settings, _NOISE)
    rank, drawn = stream.permutation(len(labels)), stream.randint(classes, size=len(labels))
    return np.where(rank < round(settings.label_noise * len(labels)), drawn, labels)


def _stream(settings: Train, purpose: int) -> np.random.RandomState:
    return np.random.RandomState([settings.sample_seed, purpose])


def as_trained(examples: SplitExamples, settings: Train) -> SplitExamples:
    """With the rows and the labels that a training sees."""
    split = examples.split
    seen = examples.among(training_rows(examples.strata(), len(examples), settings))
    if settings.label_noise:
        noisy = noisy_labels(split.column("label"), len(split.summary.classes), settings)
        seen.labels = torch.tensor(noisy, dtype=torch.long)
    return seen


class _Chosen:
    def __init__(self, examples: SplitExamples) -> None:
        self.examples = examples

    def __len__(self) -> int:
        return len(self.examples.rows)

    def batch(self, rows: Indices) -> Batch:
        return self.examples.batch(self.examples.rows[rows])


def chosen(examples: SplitExamples, settings: Train) -> Examples:
    """The examples that a training sees, as `samples` and `label_noise` ask."""
    return _Chosen(as_trained(examples, settings)) if settings.samples or settings.label_noise else examples


def whole(examples: Examples) -> Examples:
    """Undo `chosen`'s choice of rows, to get at the examples' own type and preprocessing."""
    return examples.examples if isinstance(examples, _Chosen) else examples
