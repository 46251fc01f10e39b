"""A task is one record, and other code asks that record."""

import re
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats

from lamina.activations.scores import read_scores
from lamina.errors import InputError
from lamina.registry import TASKS, traits_of
from lamina.study.architectures import FAMILIES
from lamina.traits import Traits
from tests.lab import ROOT, bars, png


def test_a_task_that_is_added_by_one_record_is_prepared_trained_and_cached(lab, monkeypatch, curves):
    record = Traits(
        "lamina.tasks.regression:Regression",
        name="image-regression",
        formulas="lamina.tasks.metrics:of_estimates",
        inputs=("image",),
        columns=("image", "label"),
        metrics=("pearson", "spearman", "loss"),
        label="number",
        training=("augment",),
    )
    monkeypatch.setitem(TASKS.entries, record.name, record)
    for split, rows in (("train", 90), ("test", 30)):
        pixels, places = bars(rows, seed=rows)
        pq.write_table(
            pa.table({"image": list(map(png, pixels)), "score": places / 2}), lab.folder / f"{split}.parquet"
        )
    train = {"epochs": 12, "augment": "flip", "keep": "best"}
    changes = {"datasets": {"bars": {"task": record.name}}, "run": {"train": train}}
    study = lab.write(changes)
    found = curves(study)
    scores, labels = read_scores(lab.folders(study, "cache")[0])
    assert labels.tolist() == (places / 2).tolist()
    assert found["pearson"][-1] == pytest.approx(stats.pearsonr(scores["estimate"][-1], places).statistic, abs=1e-5)
    assert found["pearson"][-1] > 0.8
    with pytest.raises(InputError, match="mixup: applies to image-classification, and 'bars' is image-regression"):
        lab.freeze(lab.write(changes | {"run": {"train": {"mixup": 1}}}))


TEXT_TASKS = ["text-classification", "regression", "text-similarity", "token-classification"]


@pytest.mark.parametrize(
    ("family", "tasks"),
    [
        ("mlp", ["image-classification"]),
        ("bert", TEXT_TASKS),
        ("llama", ["language-modelling", *TEXT_TASKS]),
        ("clip", ["image-text", "image-classification"]),
        ("detr", ["detection"]),
    ],
)
def test_a_family_s_tasks_follow_from_its_inputs_and_heads(family, tasks):
    assert (FAMILIES.entries[family].name, FAMILIES.entries[family].tasks) == (family, tasks)


def test_retrieval_counts_any_caption_of_the_right_image():
    partners, images = np.eye(3, dtype=np.float32), np.array([7, 7, 9])
    queries = np.log(np.array([[1, 2, 1], [1, 1, 2], [1, 1, 6]], np.float32))
    found = traits_of("image-text").measure({"query": queries[None], "partner": partners[None]}, images)
    assert found["retrieval"] == pytest.approx([2 / 3])
    assert found["loss"] == pytest.approx([-np.log([3 / 4, 2 / 4, 6 / 8]).mean()])


def test_preparing_rows_and_reading_or_measuring_scores_import_no_torch():
    script = """
import pkgutil, sys
import lamina.activations.parquet, lamina.activations.scores, lamina.data.cuts, lamina.steps.prepare
from lamina.registry import INPUTS, TASKS
print(len([pkgutil.resolve_name(task.formulas) for task in TASKS.entries.values()]) > 5)
print(len([INPUTS.load(kind) for kind in INPUTS.entries]) > 1, "torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT / "src", capture_output=True, text=True)
    assert done.stdout.split() == ["True", "True", "False"], done.stderr


@pytest.mark.parametrize("package", ["tasks", "inputs", "data", "models", "activations", "training"])
def test_no_code_compares_the_name_of_a_task(package):
    # "regression" is also a `problem_type` of transformers.
    names = re.compile("|".join(f'"{name}"' for name in TASKS.entries))
    lines = [line for path in (ROOT / "src/lamina" / package).rglob("*.py") for line in path.read_text().splitlines()]
    assert lines
    assert [line for line in lines if names.search(line) and "problem_type" not in line] == []
