"""A small set of images kept on the device, so that a step needs nothing from the host but its row numbers."""

import numpy as np
import torch

from lamina.data.source import Indices
from lamina.inputs.image import Images
from lamina.tasks.examples import to_device
from lamina.tasks.rows import RowExamples
from lamina.tasks.task import Batch, Examples, in_order
from lamina.training.rows import whole

MOST_BYTES = 2**31
"""CIFAR takes 0.6 GB."""


class ResidentImages:
    def __init__(self, examples: Examples, device: torch.device) -> None:
        batches = [batch.to(device) for batch in in_order(examples, 1024)]
        self._inputs = {name: torch.cat([batch.inputs[name] for batch in batches]) for name in batches[0].inputs}
        self._labels = torch.cat([batch.labels for batch in batches])
        self._ids = np.concatenate([batch.sample_ids for batch in batches])

    def __len__(self) -> int:
        return len(self._ids)

    def batch(self, rows: Indices) -> Batch:
        index = to_device(torch.tensor(rows), self._labels.device)
        return Batch({name: value[index] for name, value in self._inputs.items()}, self._labels[index], self._ids[rows])


def fits_on_device(examples: Examples) -> bool:
    if type(rows := whole(examples)) is not RowExamples or not all(isinstance(part, Images) for part in rows.inputs):
        return False
    return len(examples) * sum(value.nbytes for value in examples.batch(np.arange(1)).inputs.values()) <= MOST_BYTES
