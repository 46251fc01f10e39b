"""Public data sets, with the figures that their authors give."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.data.bench import labels_of, rows_of
from tests.lab import SHARED, needs_shared

DATA = SHARED / "data"
FASHION = Path("/usr/share/datasets/fashion-mnist")
"""Where Debian's package dataset-fashion-mnist puts it."""
COLA = {"label": 1}
SCORES = {"task": "regression"}

pytestmark = pytest.mark.slow


@needs_shared
@pytest.mark.parametrize(
    ("file", "keys", "rows", "classes", "texts"),
    [
        ("glue/SST-2/train.tsv", {}, 67_349, 2, 1),
        ("glue/SST-2/dev.tsv", {}, 872, 2, 1),
        ("glue/CoLA/train.tsv", COLA, 8_551, 2, 1),
        ("glue/CoLA/dev.tsv", COLA, 1_043, 2, 1),
        ("glue/MRPC/train.tsv", {}, 3_668, 2, 2),
        ("glue/MRPC/dev.tsv", {}, 408, 2, 2),
        ("glue/MRPC/msr_paraphrase_test.txt", {}, 1_725, 2, 2),
        ("glue/RTE/train.tsv", {}, 2_490, 2, 2),
        ("glue/RTE/dev.tsv", {}, 277, 2, 2),
        ("glue/STS-B/train.tsv", SCORES, 5_749, 0, 2),
        ("glue/STS-B/dev.tsv", SCORES, 1_500, 0, 2),
        ("glue/QNLI/dev.tsv", {}, 5_463, 2, 2),
        ("glue/MNLI/dev_matched.jsonl", {}, 9_815, 3, 2),
        ("trec/train_5500.label", {}, 5_452, 6, 1),
        ("trec/TREC_10.label", {}, 500, 6, 1),
        ("ag-news/test.csv", {}, 7_600, 4, 2),
    ],
)
def test_text_data_sets_load_with_their_published_row_counts(bench, file, keys, rows, classes, texts):
    split = bench.read(str(DATA / file), **{"task": "text-classification"} | keys)
    assert (len(split), len(split.summary.classes), len(rows_of(split)[0]) - 1) == (rows, classes, texts)
    if "glue" in file and file.endswith(".tsv"):
        lines = (DATA / file).read_text(encoding="utf-8-sig").rstrip("\n").split("\n")[-rows:]
        assert all(text in line.split("\t") for text, line in zip(split.texts(), lines, strict=True))


@needs_shared
def test_ag_news_has_equal_classes_numbered_from_one(bench):
    summary = bench.read(str(DATA / "ag-news/test.csv"), task="text-classification").summary
    assert (summary.classes, summary.class_counts) == (["1", "2", "3", "4"], [1_900] * 4)


@needs_shared
@pytest.mark.parametrize("name", ["wiki.valid.raw", "wiki.test.raw"])
def test_wikitext_is_read_character_for_character(bench, name):
    path = DATA / "wikitext-2" / name
    assert "".join(bench.read(str(path), task="language-modelling").texts()) == path.read_bytes().decode()


@needs_shared
def test_coco_keeps_every_box_and_each_image_s_first_caption(bench):
    folder = DATA / "coco-val-50"
    boxes = bench.read(str(folder / "annotations/instances_val2017.json"), task="detection")
    annotations = json.loads((folder / "annotations/instances_val2017.json").read_bytes())["annotations"]
    found = [one["bbox"] for objects in boxes.objects(np.arange(50)) for one in objects]
    assert sorted(found) == sorted(one["bbox"] for one in annotations)
    assert (len(boxes.summary.classes), boxes.summary.classes[0]) == (80, "person")
    captions = bench.read(str(folder), task="image-text", limit={"test": 1})
    assert captions.texts() == ["A man is in a kitchen making pizzas."]


@pytest.mark.skipif(not FASHION.is_dir(), reason="dataset-fashion-mnist is not installed")
def test_fashion_mnist_has_a_thousand_test_images_of_each_class(bench):
    split = bench.read(str(FASHION / "t10k-images-idx3-ubyte.gz"))
    assert (split.summary.class_counts, split.summary.image_size) == ([1_000] * 10, [28, 28])
    assert labels_of(split)[:5] == ["9", "2", "1", "1", "6"]
