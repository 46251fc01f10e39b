"""Matching images with their captions, for a model with two towers.

The layers are those of one tower, and each is matched against the other tower's final output. A label stands for the
image's content, so that several captions of one image all count as right.
"""

import hashlib
from typing import Protocol, cast

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from lamina.data.source import Indices
from lamina.inputs.image import Images
from lamina.models.layered import LayeredModel, State
from lamina.tasks.rows import RowExamples
from lamina.tasks.task import Batch, Task


class Towers(Protocol):
    """What this task needs of a model whose readout is a unit vector. The other tower's is `context["partner"]`."""

    scale: Tensor


class CaptionedImages(RowExamples):
    def batch(self, rows: Indices) -> Batch:
        images = self.split.images(rows)
        labels = [int.from_bytes(hashlib.blake2b(image.tobytes(), digest_size=7).digest()) for image in images]
        inputs = {**cast(Images, self.inputs[0]).fit(images), **self.inputs[1](rows)}
        return self.batch_of(rows, inputs, torch.tensor(labels))


class ImageText(Task):
    examples = CaptionedImages

    def loss(self, model: LayeredModel, state: State, batch: Batch) -> Tensor:
        """CLIP's contrastive loss over the batch, in both directions."""
        query = cast(Towers, model).scale * model.readout(state).float()
        with torch.autocast(query.device.type, enabled=False):
            logits = query @ state.context["partner"].float().T
            own = torch.arange(len(logits), device=logits.device)
            return (cross_entropy(logits, own) + cross_entropy(logits.T, own)) / 2

    def score(self, model: LayeredModel, state: State, batch: Batch) -> dict[str, Tensor]:
        query = cast(Towers, model).scale * model.readout(state)
        return {"query": query.float(), "partner": state.context["partner"].float()}
