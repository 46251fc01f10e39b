"""One pass of a network over a split, for the analyses that read no cache."""

from collections.abc import Iterator
from itertools import chain

import torch

from lamina.progress import counted
from lamina.tasks.examples import GPU_BATCH_SCALE, SplitExamples
from lamina.tasks.task import Batch, on_device


def batches_of(examples: SplitExamples, device: torch.device, threads: int, stage: str = "") -> Iterator[Batch]:
    """Each row once. Progress is shown under the name `stage`."""
    batches = list(chain.from_iterable(examples.groups(GPU_BATCH_SCALE if device.type == "cuda" else 1)))
    return counted(on_device(examples, batches, device, threads), stage, len(batches))
