"""The batch of each step. It depends on the seed and the step's number alone, never on the objective or the model."""

import functools
import math
import random
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from lamina.data.source import Indices
from lamina.registry import AUGMENTATIONS
from lamina.study.schema.train import Train
from lamina.tasks.ahead import ahead
from lamina.tasks.examples import to_device
from lamina.tasks.task import Batch, Examples
from lamina.training.augment import DRAWS
from lamina.training.resident import ResidentImages, fits_on_device
from lamina.training.team import ALONE, Team

_ORDER, _AUGMENT, _NOISE = range(3)


@dataclass(frozen=True)
class Feed:
    """Each epoch shows every row once, in a new order; its last batch may be short. Steps count from 0."""

    examples: Examples
    settings: Train
    seed: int
    team: Team = ALONE

    @property
    def epoch(self) -> int:
        """In steps."""
        return math.ceil(len(self.examples) / self.settings.batch_size)

    @property
    def steps(self) -> int:
        return self.settings.steps or (self.settings.epochs or 0) * self.epoch

    def rows(self, step: int) -> Indices:
        """The whole team's."""
        epoch, position = divmod(step, self.epoch)
        size = self.settings.batch_size
        return _order(self.seed, epoch, len(self.examples))[position * size :][:size]

    def batches(self, start: int, device: torch.device, threads: int = 1) -> Iterator[tuple[Batch, float]]:
        """This process's part of each batch, and the factor on its loss that makes the team's mean the batch's."""
        resident = device.type == "cuda" and fits_on_device(self.examples)
        examples = ResidentImages(self.examples, device) if resident else self.examples

        def read(step: int) -> tuple[Batch, Indices, float]:
            rows = self.rows(step)
            mine = np.arange(len(rows))[self.team.rank :: self.team.size]
            factor = len(mine) * self.team.size / len(rows)
            # A process with no row must still take part in the backward pass.
            mine = mine if len(mine) else np.arange(1)
            return examples.batch(rows[mine]), mine, factor

        steps = range(start, self.steps)
        for step, (batch, mine, factor) in zip(steps, ahead(read, steps, 1 if resident else threads), strict=True):
            yield self._augmented(batch.to(device), step, mine), factor

    def seed_noise(self, step: int, device: torch.device) -> None:
        """Dropout, and whatever a plug-in draws, starts anew at each step. So a resumed run draws the same."""
        seed = int(np.random.SeedSequence([self.seed, _NOISE, step, self.team.rank]).generate_state(1)[0])
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _augmented(self, batch: Batch, step: int, mine: Indices) -> Batch:
        if not self.settings.augment:
            return batch
        pixels = batch.inputs["pixels"]
        for name in self.settings.augment:
            stream = np.random.default_rng([self.seed, _AUGMENT, step, zlib.crc32(name.encode())])
            chance = torch.from_numpy(stream.random((self.settings.batch_size, DRAWS), dtype=np.float32)[mine])
            pixels = AUGMENTATIONS.load(name)(pixels, to_device(chance, pixels.device))
        return replace(batch, inputs={**batch.inputs, "pixels": pixels})


@functools.lru_cache(maxsize=2)
def _order(seed: int, epoch: int, rows: int) -> Indices:
    return np.random.default_rng([seed, _ORDER, epoch]).permutation(rows)
