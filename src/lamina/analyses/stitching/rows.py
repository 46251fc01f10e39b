"""The rows of one split, as each network of a pair takes them."""

import copy
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, count, islice
from typing import Self

import numpy as np
import torch

from lamina.analyses.stitching.pair import OTHER_TOKENS, PairedBatch
from lamina.data.copies import NO_DIGEST
from lamina.data.prepared import PreparedSplit
from lamina.data.source import Indices
from lamina.errors import InputError, notify
from lamina.models.network import Network
from lamina.progress import counted
from lamina.study.schema.train import WHOLE, Train
from lamina.tasks.ahead import ahead
from lamina.tasks.examples import GPU_BATCH_SCALE, SplitExamples
from lamina.tasks.task import Task
from lamina.training.rows import training_rows


@dataclass(frozen=True)
class PairedRows:
    task: Task
    below: SplitExamples
    above: SplitExamples
    """Its `rows` are the ones in use. Where both networks take the same input, `below` is this very object."""
    device: torch.device
    threads: int = 1

    @classmethod
    def of(
        cls, task: Task, split: PreparedSplit, bottom: Network, top: Network, device: torch.device, threads: int = 1
    ) -> Self:
        """The bottom's head is never used, so its classes need not be the split's."""
        above = task.examples(split, top)
        if top.preprocess is not None and bottom.preprocess == top.preprocess:
            return cls(task, above, above, device, threads)
        below = task.examples(split, replace(bottom, shape=replace(bottom.shape, classes=split.summary.classes)))
        if below.name != above.name:
            raise InputError(f"{OTHER_TOKENS}, and set the data's `max_length` if their windows differ in length")
        return cls(task, below, above, device, threads)

    def __len__(self) -> int:
        return len(self.above.rows)

    def with_above(self, above: SplitExamples) -> Self:
        return replace(self, below=above if self.below is self.above else self.below, above=above)

    def at_most(self, most: int | None) -> Self:
        """A stratified subset, which is the same for every pair and holds every smaller one."""
        return self.with_above(self.above.subset(most))

    def in_order(self, stage: str = "") -> Iterator[PairedBatch]:
        """Each row once, in batches half as large as suits the network with the larger input, since two run at once."""
        halves = [half for rows in self._batches() for half in np.array_split(rows, min(2, len(rows)))]
        return counted(self._read(halves), stage, len(halves))

    def pass_size(self) -> int:
        """How many rows suit one pass through the networks, whichever rows they are."""
        return len(self._batches()[0])

    def _batches(self) -> list[Indices]:
        scale, below = GPU_BATCH_SCALE if self.device.type == "cuda" else 1, copy.copy(self.below)
        below.rows = self.above.rows
        return max((list(chain.from_iterable(one.groups(scale))) for one in (self.above, below)), key=len)

    def steps_in(self, epochs: int, batch_size: int) -> int:
        return math.ceil(epochs * len(self) / min(batch_size, len(self)))

    def shuffled(self, steps: int, batch_size: int) -> Iterator[PairedBatch]:
        """Epoch after epoch, in orders that depend on the rows alone, so a pair and its controls get the same batches.

        A batch runs on into the next epoch: a last one of few rows would upset a BatchNorm.
        """
        stream = chain.from_iterable(np.random.default_rng(epoch).permutation(self.above.rows) for epoch in count())
        return self._read(np.fromiter(islice(stream, min(batch_size, len(self))), np.int64) for _ in range(steps))

    def _read(self, batches: Iterable[Indices]) -> Iterator[PairedBatch]:
        def read(rows: Indices) -> PairedBatch:
            above = self.above.batch(rows).bound_for(self.device)
            return above if self.below is self.above else self.below.batch(rows).bound_for(self.device), above

        for below, above in ahead(read, batches, self.threads):
            moved = above.to(self.device)
            yield moved if below is above else below.to(self.device), moved


def unseen(held_out: PreparedSplit, trained: Iterable[tuple[PreparedSplit, Train]]) -> PreparedSplit:
    """Rows are told by their content. `trained` has each training split, with the `Train.row_choice` made of it."""
    digests, seen = held_out.column("digest"), np.zeros(len(held_out), bool)
    for split, choice in trained:
        # A language model's `samples` are windows, which cut across lines, so all its lines count.
        settings = WHOLE if split.summary.traits.predicts_next_token else choice
        seen |= np.isin(digests, split.column("digest")[training_rows(split.strata(), len(split), settings)])
    telling = digests != NO_DIGEST
    if not (seen := seen & telling).any():
        return held_out
    rows = f"{seen.sum():,} of the top's {len(held_out):,} {held_out.summary.split} rows"
    found = f"{rows} are also in the bottom's training split or the top's"
    if seen.sum() == telling.sum():
        raise InputError(f"{found}, which leaves none to measure on; give it rows that neither was trained on")
    notify(f"{found}, and are left out of the stitching figures")
    return held_out.without(np.flatnonzero(seen))
