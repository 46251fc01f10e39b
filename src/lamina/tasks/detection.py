"""Finding objects: a set of boxes for each image. Scores are by image, and features by query."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lamina.data.prepared import PreparedSplit
from lamina.data.source import Indices
from lamina.inputs.image import Images
from lamina.inputs.kind import in_batches
from lamina.models.layered import LayeredModel, State
from lamina.models.network import Network
from lamina.tasks.boxes import BOX, CLASS, CROWD
from lamina.tasks.rows import RowExamples
from lamina.tasks.task import Batch, Task


class Detector(Protocol):
    """What this task needs of a model whose readout is like DETR's."""

    queries: int

    def set_loss(self, output: Tensor, targets: Sequence[Mapping[str, Tensor]]) -> Tensor: ...


class Scenes(RowExamples):
    def __init__(self, split: PreparedSplit, network: Network) -> None:
        super().__init__(split, network)
        self._most = max(1, *(len(split.objects(rows)[0]) for rows in self.rows[:, None]))
        self._queries = cast(Detector, network.model).queries
        self.name = f"{split.id}/{self._queries} queries"

    def batch(self, rows: Indices) -> Batch:
        images = self.split.images(rows)
        labels = torch.full((len(rows), self._most, 6), -1.0)
        for label, image, objects in zip(labels, images, self.split.objects(rows), strict=True):
            height, width = image.shape[:2]
            for place, found in enumerate(objects):
                x, y, w, h = found["bbox"]
                box = (x + w / 2) / width, (y + h / 2) / height, w / width, h / height
                label[place] = torch.tensor([found["label"], float(found["iscrowd"]), *box])
        return self.batch_of(rows, cast(Images, self.inputs[0]).fit(images), labels)

    def groups(self, scale: int = 1) -> Iterator[list[Indices]]:
        # The backbone sees padding, so an image's features would depend on the others in its batch.
        return in_batches(self.rows, 1)

    @property
    def samples(self) -> int:
        return len(self.rows) * self._queries


class Detection(Task):
    scored_alone = True
    examples = Scenes

    def loss(self, model: LayeredModel, state: State, batch: Batch) -> Tensor:
        return cast(Detector, model).set_loss(model.readout(state), _targets(batch.labels))

    def score(self, model: LayeredModel, state: State, batch: Batch) -> dict[str, Tensor]:
        output = model.readout(state).float()
        confidence, classes = output[..., :-4].softmax(dim=-1)[..., :-1].max(dim=-1)
        images = zip(output, _targets(batch.labels), strict=True)
        losses = [cast(Detector, model).set_loss(one[None], [target]) for one, target in images]
        return {"class": classes, "confidence": confidence, "box": output[..., -4:], "loss": torch.stack(losses)}

    def features(self, model: LayeredModel, state: State, batch: Batch, pooling: str) -> Tensor:
        return model.feature(state).flatten(0, 1)

    def columns(self, model: LayeredModel, batch: Batch) -> dict[str, NDArray[Any]]:
        queries = np.arange(cast(Detector, model).queries)
        ids = (batch.sample_ids[:, None] * len(queries) + queries).ravel()
        return {"sample_id": ids, "image": ids // len(queries)}


def _targets(labels: Tensor) -> list[dict[str, Tensor]]:
    """Crowds count in AP only as regions to ignore, and are not trained on."""
    kept = (rows[(rows[:, CLASS] >= 0) & (rows[:, CROWD] == 0)] for rows in labels)
    return [{"class_labels": rows[:, CLASS].long(), "boxes": rows[:, BOX]} for rows in kept]
