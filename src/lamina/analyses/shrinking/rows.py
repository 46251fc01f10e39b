"""Random batches of the rows that choose and repair."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch

from lamina.data.source import Indices
from lamina.models.layered import LayeredModel, State
from lamina.tasks.examples import Batch, SplitExamples

BATCH_ROWS = 32
SHORT_WINDOW = 256
Rows = Sequence[Batch]


@dataclass(frozen=True)
class Drawn(Sequence[Batch]):
    """A batch is made when it is asked for, so only one is in memory."""

    examples: SplitExamples
    device: torch.device
    batches: list[Indices]
    cropped: bool = False
    """Whether windows of running text are cut short, so that few tokens still come from many places."""

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, place: Any) -> Any:
        batch = self.examples.batch(self.batches[place]).to(self.device)
        return batch.map(lambda tensor: tensor[:, :SHORT_WINDOW]) if self.cropped else batch


def _shuffled(examples: SplitExamples, seed: int) -> Iterator[Indices]:
    """All rows once, in random batches. Texts of like length are together, which saves padding."""
    generator, mixed = np.random.default_rng(seed), copy.copy(examples)
    mixed.rows = generator.permutation(examples.rows)
    for group in mixed.groups():
        batches = list(chain.from_iterable(np.array_split(rows, math.ceil(len(rows) / BATCH_ROWS)) for rows in group))
        yield from (batches[place] for place in generator.permutation(len(batches)))


@torch.no_grad()
def draw(
    model: LayeredModel, examples: SplitExamples, tokens: int, *, seeds: Iterable[int] = (0,), brief: bool = False
) -> Drawn:
    """Random rows with that many tokens, and no fewer than fill a batch. Each seed allows one pass over the rows."""
    running = examples.split.summary.traits.predicts_next_token
    drawn = Drawn(examples, next(model.parameters()).device, [], cropped=brief and running)
    rows = 0 if running else BATCH_ROWS
    for batch in chain.from_iterable(_shuffled(examples, seed) for seed in seeds):
        drawn.batches.append(batch)
        tokens, rows = tokens - count_tokens(model, drawn[-1]), rows - len(batch)
        if max(tokens, rows) <= 0:
            break
    return drawn


def count_tokens(model: LayeredModel, batch: Batch) -> int:
    return int(real(model.embed(batch.inputs)).sum())


def real(state: State) -> torch.Tensor:
    """`[rows, positions]` of bool: false on padding."""
    mask = state.context.get("mask")
    return torch.ones_like(state.positions[..., 0], dtype=torch.bool) if mask is None else mask
