"""Finding objects: a set of boxes for each image.

A label is `[most objects of any image, 6]`: an object's class (-1 in the rows left over), whether it is a crowd, and
its box as centre, width and height in shares of the image. Scores are by image, and features by query.
"""

import contextlib
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lamina.data.prepared import PreparedSplit
from lamina.data.source import Indices
from lamina.models.layered import LayeredModel, State
from lamina.models.network import Network
from lamina.tasks.examples import SplitExamples
from lamina.tasks.rows import preprocess_of
from lamina.tasks.task import Batch, Metrics, Scores, Task

_CLASS, _CROWD, _BOX = 0, 1, slice(2, 6)
# Overlap does not depend on the image's size, so boxes are compared on a square of this side.
_SIDE = 1000


class Detector(Protocol):
    """What this task needs of a model whose readout is like DETR's."""

    queries: int

    def set_loss(self, output: Tensor, targets: Sequence[Mapping[str, Tensor]]) -> Tensor: ...


class Scenes(SplitExamples):
    def __init__(self, split: PreparedSplit, network: Network) -> None:
        super().__init__(split, network)
        self._preprocess = preprocess_of(network)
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
        return Batch(self._preprocess(images), labels, self.ids[rows])

    def groups(self, scale: int = 1) -> Iterator[list[Indices]]:
        # The backbone sees padding, so an image's features would depend on the others in its batch.
        return self._in_batches_of(1)

    @property
    def samples(self) -> int:
        return len(self.rows) * self._queries


class Detection(Task):
    merit = "ap"
    scored_alone = True

    def examples(self, split: PreparedSplit, network: Network) -> SplitExamples:
        return Scenes(split, network)

    def loss(self, model: LayeredModel, state: State, batch: Batch) -> Tensor:
        return cast(Detector, model).set_loss(model.readout(state), _targets(batch.labels))

    def score(self, model: LayeredModel, state: State, batch: Batch) -> dict[str, Tensor]:
        output = model.readout(state).float()
        confidence, classes = output[..., :-4].softmax(dim=-1)[..., :-1].max(dim=-1)
        images = zip(output, _targets(batch.labels), strict=True)
        losses = [cast(Detector, model).set_loss(one[None], [target]) for one, target in images]
        return {"class": classes, "confidence": confidence, "box": output[..., -4:], "loss": torch.stack(losses)}

    def metrics(self, scores: Scores, labels: NDArray[Any]) -> Metrics:
        layers = zip(scores["class"], scores["confidence"], scores["box"], strict=True)
        ap, ap50 = np.array([average_precision(*layer, labels) for layer in layers]).T
        return {"ap": ap, "ap50": ap50, "loss": scores["loss"].mean(axis=1, dtype=np.float64)}

    def features(self, model: LayeredModel, state: State, batch: Batch, pooling: str) -> Tensor:
        return model.feature(state).flatten(0, 1)

    def columns(self, model: LayeredModel, batch: Batch) -> dict[str, NDArray[Any]]:
        queries = np.arange(cast(Detector, model).queries)
        ids = (batch.sample_ids[:, None] * len(queries) + queries).ravel()
        return {"sample_id": ids, "image": ids // len(queries)}


DETECTION = Detection()


def average_precision(
    classes: NDArray[Any], confidence: NDArray[Any], boxes: NDArray[Any], labels: NDArray[Any]
) -> tuple[float, float]:
    """COCO's AP, over overlaps from 0.5 to 0.95, and AP50. Predictions are `[images, queries, ...]`."""
    from pycocotools.cocoeval import COCOeval

    truth = [
        _annotation(image, row[_CLASS], row[_BOX]) | {"iscrowd": int(row[_CROWD])}
        for image, rows in enumerate(labels)
        for row in rows[rows[:, _CLASS] >= 0]
    ]
    found = [
        _annotation(image, classes[image, query], boxes[image, query]) | {"score": float(score)}
        for (image, query), score in np.ndenumerate(confidence)
    ]
    present = sorted({annotation["category_id"] for annotation in truth})
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_coco(truth, len(labels), present), _coco(found, len(labels), present), "bbox")
        evaluation.params.areaRng, evaluation.params.maxDets = evaluation.params.areaRng[:1], [100]
        evaluation.evaluate()
        evaluation.accumulate()
    # [overlaps, recalls, classes, ...], with -1 for a class that has no object.
    precision = evaluation.eval["precision"]
    if not (precision >= 0).any():
        return np.nan, np.nan
    return float(precision[precision >= 0].mean()), float(precision[0][precision[0] >= 0].mean())


def _targets(labels: Tensor) -> list[dict[str, Tensor]]:
    """Crowds count in AP only as regions to ignore, and are not trained on."""
    kept = (rows[(rows[:, _CLASS] >= 0) & (rows[:, _CROWD] == 0)] for rows in labels)
    return [{"class_labels": rows[:, _CLASS].long(), "boxes": rows[:, _BOX]} for rows in kept]


def _annotation(image: int, category: Any, box: NDArray[Any]) -> dict[str, Any]:
    x, y, w, h = (float(value) * _SIDE for value in box)
    return {"image_id": image, "category_id": int(category), "bbox": [x - w / 2, y - h / 2, w, h], "area": w * h}


def _coco(annotations: list[dict[str, Any]], images: int, classes: list[int]) -> Any:
    from pycocotools.coco import COCO

    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(images)],
        "categories": [{"id": category} for category in classes],
        # pycocotools takes the id 0 for "not matched".
        "annotations": [{**annotation, "id": number} for number, annotation in enumerate(annotations, start=1)],
    }
    coco.createIndex()
    return coco
