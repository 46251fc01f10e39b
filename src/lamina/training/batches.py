"""The batch of each step. It depends on the seed and the step's number alone, never on the objective or the model."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from lamina.registry import AUGMENTATIONS
from lamina.study.schema.train import Train
from lamina.tasks.task import Batch, Examples

DEFAULT_EPOCHS = 10
_ORDER, _AUGMENT = 0, 1


def steps_per_epoch(rows: int, settings: Train) -> int:
    return math.ceil(rows / settings.batch_size)


def total_steps(rows: int, settings: Train) -> int:
    return settings.steps or (settings.epochs or DEFAULT_EPOCHS) * steps_per_epoch(rows, settings)


def training_batches(examples: Examples, settings: Train, seed: int, device: torch.device) -> Iterator[Batch]:
    """Each epoch shows every row once, in a new order; its last batch may be short."""
    augmentations = [AUGMENTATIONS.load(name) for name in settings.augment]
    for step in range(total_steps(len(examples), settings)):
        epoch, position = divmod(step, steps_per_epoch(len(examples), settings))
        if position == 0:
            order = np.random.default_rng([seed, _ORDER, epoch]).permutation(len(examples))
        batch = examples.batch(order[position * settings.batch_size :][: settings.batch_size]).to(device)
        if augmentations:
            generator = torch.Generator().manual_seed(
                int(np.random.default_rng([seed, _AUGMENT, step]).integers(2**32))
            )
            pixels = batch.inputs["pixels"]
            for augment in augmentations:
                pixels = augment(pixels, generator)
            batch = replace(batch, inputs={**batch.inputs, "pixels": pixels})
        yield batch
