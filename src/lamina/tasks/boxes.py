"""Detection's labels and metrics, without torch.

A label is `[most objects of any image, 6]`: an object's class (-1 in the rows left over), whether it is a crowd, and
its box as centre, width and height in shares of the image.
"""

import contextlib
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lamina.tasks.metrics import Metrics, Scores, mean_loss

CLASS, CROWD, BOX = 0, 1, slice(2, 6)
# Overlap does not depend on the image's size, so boxes are compared on a square of this side.
_SIDE = 1000


def of_boxes(scores: Scores, labels: NDArray[Any], *_: object) -> Metrics:
    layers = zip(scores["class"], scores["confidence"], scores["box"], strict=True)
    ap, ap50 = np.array([average_precision(*layer, labels) for layer in layers]).T
    return {"ap": ap, "ap50": ap50} | mean_loss(scores)


def average_precision(
    classes: NDArray[Any], confidence: NDArray[Any], boxes: NDArray[Any], labels: NDArray[Any]
) -> tuple[float, float]:
    """COCO's AP, over overlaps from 0.5 to 0.95, and AP50. Predictions are `[images, queries, ...]`."""
    from pycocotools.cocoeval import COCOeval

    truth = [
        _annotation(image, row[CLASS], row[BOX]) | {"iscrowd": int(row[CROWD])}
        for image, rows in enumerate(labels)
        for row in rows[rows[:, CLASS] >= 0]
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
