"""The batch of each step. It depends on the seed and the step's number alone, never on the objective or the model.

Whatever is drawn for a row is drawn for its place in the whole batch, and so is the same however that is divided.
"""

import functools
import math
import operator
import random
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from lamina.data.source import Indices
from lamina.registry import AUGMENTATIONS
from lamina.study.schema.train import Train
from lamina.tasks.ahead import ahead
from lamina.tasks.examples import to_device
from lamina.tasks.rows import RowExamples
from lamina.tasks.softening import Softening
from lamina.tasks.task import Batch, Examples, Task, at_once
from lamina.training import simclr
from lamina.training.augment import DRAWS, Range
from lamina.training.resident import ResidentImages, fits_on_device
from lamina.training.rows import whole
from lamina.training.team import ALONE, Team

_ORDER, _AUGMENT, _NOISE, _MIXUP, _LAYERS = range(5)
_CPU_VALUES = 2**19
"""A CPU augments about this many values at a time, which stay in its cache and need no fresh pages from the system."""


class Pass(NamedTuple):
    """A part of a step's batch that goes through the model at once."""

    batch: Batch
    factor: float
    """On its loss, so that the sum over passes, averaged over the team, is the whole batch's loss."""


@dataclass(frozen=True)
class Feed:
    """Each epoch shows every row once, in a new order; its last batch may be short. Steps count from 0."""

    examples: Examples
    task: Task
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
        """The rows of the step's whole batch, before the team shares them out."""
        epoch, position = divmod(step, self.epoch)
        size = self.settings.batch_size
        return _order(self.seed, epoch, len(self.examples))[position * size :][:size]

    def batches(self, start: int, device: torch.device, threads: int = 1) -> Iterator[list[Pass]]:
        """This process's passes at each step."""
        resident = device.type == "cuda" and fits_on_device(self.examples)
        examples = ResidentImages(self.examples, device, threads) if resident else self.examples
        span = _range_of(cast(RowExamples, whole(self.examples)), device) if self._views else None

        def read(step: int) -> list[tuple[Batch, Indices, int]]:
            rows, parts = self.rows(step), []
            for places in self._places(len(rows)):
                # A process with no row must still take part in the backward pass.
                shown = places if len(places) else np.arange(1)
                batch = examples.batch(rows[shown]).bound_for(device)
                parts.append((batch, shown, self.task.count(batch) if len(places) else 0))
            return parts

        steps = range(start, self.steps)
        for step, parts in zip(steps, ahead(read, steps, 1 if resident else threads), strict=True):
            total = self.team.sum(sum(count for _, _, count in parts))
            yield [
                Pass(
                    self._softened(self._shown(batch, device, step, places, span), step, places),
                    count * self.team.size / total,
                )
                for batch, places, count in parts
            ]

    def seed_noise(self, step: int, device: torch.device) -> None:
        """Dropout, and whatever a plug-in draws, starts anew at each step. So a resumed run draws the same."""
        seed = int(np.random.SeedSequence([self.seed, _NOISE, step, self.team.rank]).generate_state(1)[0])
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _places(self, rows: int) -> list[Indices]:
        """For each of this process's passes, the places of its rows in the batch. Mixup's pairs stay together."""
        groups, team = np.arange(rows) // (2 if self.settings.mixup else 1), self.team
        passes = max(self.settings.accumulate, math.ceil(rows / team.size / at_once(whole(self.examples), rows)))
        parts = team.size * min(passes, math.ceil((groups[-1] + 1) / team.size))
        return [np.flatnonzero(groups % parts == part) for part in range(team.rank, parts, team.size)]

    @property
    def _views(self) -> list[Sequence[str]]:
        """The augmentations of each view of a row."""
        if self.settings.objective == "simclr":
            return [simclr.AUGMENT] * 2
        return [self.settings.augment] if self.settings.augment else []

    def _augmented(
        self, pixels: Tensor, step: int, places: Indices, span: Range | None, view: int, names: Sequence[str]
    ) -> Tensor:
        for name in names:
            stream = np.random.default_rng([self.seed, _AUGMENT, step, zlib.crc32(name.encode())])
            draws = stream.random((view + 1, self.settings.batch_size, DRAWS), dtype=np.float32)[view, places]
            pixels = AUGMENTATIONS.load(name)(pixels, torch.from_numpy(draws), span)
        return pixels

    def _shown(self, batch: Batch, device: torch.device, step: int, places: Indices, span: Range | None) -> Batch:
        """On the device, with the pixels of each view after those of the one before."""
        if not (views := list(enumerate(self._views))):
            return batch.to(device)
        raw = batch.inputs["pixels"]
        size = max(1, _CPU_VALUES // raw[0].numel()) if device.type == "cpu" else len(raw)
        pixels, others = None, []
        for start in range(0, len(raw), size):
            part = slice(start, start + size)
            inputs = dict(batch.map(operator.itemgetter(part)).to(device).inputs)
            plain = inputs.pop("pixels")
            for view, names in views:
                piece = self._augmented(plain, step, places[part], span, view, names)
                pixels = _room_for(len(views) * len(raw), piece) if pixels is None else pixels
                pixels.narrow(0, view * len(raw) + start, len(piece)).copy_(piece)
            others.append(inputs)
        inputs = {name: torch.cat([part[name] for part in others]) for name in others[0]}
        return Batch(inputs | {"pixels": cast(Tensor, pixels)}, to_device(batch.labels, device), batch.sample_ids)

    def _softened(self, batch: Batch, step: int, places: Indices) -> Batch:
        if self.settings.objective == "simclr":
            return batch
        settings, inputs, labels = self.settings, dict(batch.inputs), batch.labels
        softening, chance = Softening(settings.label_smoothing), None
        if settings.mixup:
            share = float(np.random.default_rng([self.seed, _MIXUP, step]).beta(settings.mixup, settings.mixup))
            partners = (torch.arange(len(places), device=labels.device) ^ 1).clamp(max=len(places) - 1)
            inputs["pixels"] = torch.lerp(inputs["pixels"], inputs["pixels"][partners], share)
            softening = replace(softening, other_labels=labels[partners], other_share=share)
        if settings.estimator == "sampled":
            # Position by position, so that a window's numbers do not depend on the length of those beside it.
            shape = labels.shape[1], settings.batch_size
            numbers = np.random.default_rng([self.seed, _LAYERS, step]).random(shape, dtype=np.float32)
            chance = to_device(torch.from_numpy(numbers.T[places]), labels.device)
        return replace(batch, inputs=inputs, softening=softening, chance=chance)


@functools.lru_cache(maxsize=2)
def _order(seed: int, epoch: int, rows: int) -> Indices:
    return np.random.default_rng([seed, _ORDER, epoch]).permutation(rows)


def _room_for(rows: int, like: Tensor) -> Tensor:
    layout = torch.channels_last if like.stride(1) == 1 else torch.contiguous_format
    return torch.empty((rows, *like.shape[1:]), device=like.device, memory_format=layout)


def _range_of(examples: RowExamples, device: torch.device) -> Range:
    pixels = examples.preprocess([np.full((32, 32, 3), level, np.uint8) for level in (0, 255)])["pixels"]
    return Range(*pixels[:, :, pixels.shape[2] // 2, pixels.shape[3] // 2, None, None].to(device))
