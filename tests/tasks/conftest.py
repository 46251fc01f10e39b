import json

import numpy as np
import polars as pl
import pytest
from PIL import Image

from tests.zoo import CLASSES, WORDS


def sentences(rows, seed):
    """Texts of many lengths, each about the animal that is its label."""
    random = np.random.default_rng(seed)
    labels = [CLASSES[row % 3] for row in range(rows)]
    texts = [" ".join([*random.choice(WORDS[5:14], random.integers(1, 9)), label]) for label in labels]
    return pl.DataFrame({"text": texts, "label": labels})


def write_scenes(folder):
    """COCO files for six images of different sizes, each with one bright box and one caption."""
    images, boxes, captions = [], [], []
    for number in range(6):
        pixels = np.random.default_rng(number).integers(0, 99, (32 + 4 * number, 48, 3), np.uint8)
        pixels[4:24, 4 * number : 4 * number + 16, number % 3] = 255
        Image.fromarray(pixels).save(folder / f"{number}.png")
        images.append({"id": number + 7, "file_name": f"{number}.png", "height": len(pixels), "width": 48})
        about = {"id": number + 1, "image_id": number + 7}
        boxes.append(
            about | {"bbox": [4 * number, 4, 16, 20], "category_id": 9 - number % 3, "area": 320, "iscrowd": 0}
        )
        captions.append(about | {"caption": f"{'very ' * number}good {CLASSES[number % 3]}"})
    categories = [{"id": 9 - place, "name": name} for place, name in enumerate(CLASSES)]
    (folder.parent / "boxes.json").write_text(
        json.dumps({"images": images, "annotations": boxes, "categories": categories})
    )
    (folder.parent / "captions.json").write_text(json.dumps({"images": images, "annotations": captions}))


@pytest.fixture
def study(lab, zoo):
    """Writes a study of one of the data sets below and of a model from the zoo, or given by its settings."""
    for split, rows in (("train", 45), ("test", 30)):
        table = sentences(rows, seed=rows)
        table.write_csv(lab.folder / f"{split}.csv")
        table.with_columns(label=pl.col("text").str.len_chars() / 20).write_csv(lab.folder / f"{split}-scores.csv")
        (lab.folder / f"{split}.txt").write_text("\n".join([*table["text"], "a good dog"]))
    (lab.folder / "scenes").mkdir()
    write_scenes(lab.folder / "scenes")

    def both(pattern):
        return {split: pattern.format(split) for split in ("train", "test")}

    datasets = {
        "images": {"files": both("{}.parquet")},
        "texts": {"task": "text-classification", "files": both("{}.csv")},
        "scores": {"task": "regression", "files": both("{}-scores.csv")},
        "prose": {"task": "language-modelling", "files": both("{}.txt"), "max_length": 16},
        "boxes": {"task": "detection", "files": {"train": ["boxes.json", "scenes"]}},
        "captions": {"task": "image-text", "files": {"train": ["captions.json", "scenes"]}},
    }

    def write(data, model, name="study", **sections):
        model = {"hf": model} if isinstance(model, str) else model
        if "hf" in model and "/" not in model["hf"]:
            model = model | {"hf": str(zoo.folder(model["hf"]))}
        return lab.write(sections, name, {"datasets": {"data": datasets[data]}, "models": {"model": model}})

    return write


@pytest.fixture
def curves(lab):
    """Runs a study of one run, and gives each metric's values by layer."""

    def run(study, **options):
        lab.run(study, **options)
        by_metric = lab.table(study, "layers").sort("layer").partition_by("metric", as_dict=True)
        return {metric: rows["value"].to_list() for (metric,), rows in by_metric.items()}

    return run
