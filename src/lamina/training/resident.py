"""A small set of images kept on the device, so that a step needs nothing from the host but its row numbers."""

from dataclasses import replace

import numpy as np
import torch

from lamina.data.source import Indices
from lamina.inputs.image import Images
from lamina.tasks.ahead import ahead
from lamina.tasks.examples import to_device
from lamina.tasks.rows import RowExamples
from lamina.tasks.task import Batch, Examples
from lamina.training.rows import whole

MOST_BYTES = 2**31
"""In 8 bits, CIFAR takes 0.15 GB."""
_ROWS_AT_ONCE = 256


class ResidentImages:
    def __init__(self, examples: Examples, device: torch.device, threads: int = 1) -> None:
        parts = np.split(np.arange(len(examples)), range(_ROWS_AT_ONCE, len(examples), _ROWS_AT_ONCE))
        batches = [batch.map(lambda tensor: tensor.to(device)) for batch in ahead(examples.batch, parts, threads)]
        self._all = replace(
            batches[0],
            inputs={name: torch.cat([batch.inputs[name] for batch in batches]) for name in batches[0].inputs},
            labels=torch.cat([batch.labels for batch in batches]),
            sample_ids=np.concatenate([batch.sample_ids for batch in batches]),
        )

    def __len__(self) -> int:
        return len(self._all.sample_ids)

    def batch(self, rows: Indices) -> Batch:
        index = to_device(torch.tensor(rows), self._all.labels.device)
        return replace(self._all.map(lambda tensor: tensor[index]), sample_ids=self._all.sample_ids[rows])


def fits_on_device(examples: Examples) -> bool:
    if type(rows := whole(examples)) is not RowExamples or not all(isinstance(part, Images) for part in rows.inputs):
        return False
    return len(examples) * sum(value.nbytes for value in examples.batch(np.arange(1)).inputs.values()) <= MOST_BYTES
