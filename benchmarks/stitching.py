"""Fitting the stitchers of two ResNet-18s of a quarter of the width. Weights and the 32 × 32 images are random."""

import functools
import io
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import yaml
from PIL import Image

from benchmarks.harness import Figure, interleaved, peak_memory
from lamina.analyses.stitching.evaluation import evaluate
from lamina.analyses.stitching.least_squares import Fitting, fit_least_squares
from lamina.analyses.stitching.pair import Cut, Pair
from lamina.analyses.stitching.rows import PairedRows
from lamina.analyses.stitching.settings import StitchOptions
from lamina.analyses.stitching.task_loss import fit_task
from lamina.data.prepared import PreparedSplit
from lamina.launch.folder import freeze
from lamina.models.build import Shape, build_network
from lamina.registry import TASKS
from lamina.steps.runner import run_step
from lamina.store.layout import Results
from lamina.study.load import load_study
from lamina.study.schema.model import Model

RESNET = {"timm": "resnet18", "pretrained": False, "args": {"width": 0.25}}
TIMED_ROWS, FEW_ROWS, MANY_ROWS = 128, 256, 2560


def run() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        split = prepared(Path(name))
        yield from speed(split)
        small, large = (peak_memory(fit_and_score, split, rows) for rows in (FEW_ROWS, MANY_ROWS))
        detail = f"{large / 1e6:.0f} MB, {small / 1e6:.0f} MB"
        yield Figure(f"Peak memory, {MANY_ROWS:,} rows over {FEW_ROWS}", large / small, at_most=1.1, detail=detail)


def speed(split: Path) -> Iterator[Figure]:
    together = fitting(split, TIMED_ROWS, StitchOptions(epochs=3))
    pair = together.pair
    alone = [Fitting(Pair(pair.bottom, pair.top, [cut]), together.rows, together.options) for cut in pair.cuts]
    contenders = {
        "least squares": functools.partial(fit_least_squares, together),
        "together": functools.partial(fit_task, together),
        "one by one": lambda: [fit_task(one) for one in alone],
    }
    fit_task(Fitting(pair, together.rows, StitchOptions(steps=1)))
    timings = interleaved(contenders, rounds=3, warm_up=False)
    for name, slow, fast, target in (
        ("The task fit of all 8 cuts: times faster than one by one", "one by one", "together", 1.2),
        ("Least squares: times faster than 3 epochs of the task fit", "together", "least squares", 10),
    ):
        yield Figure(name, timings.ratio(slow, fast), at_least=target, detail=timings.describe(fast, slow))


def fit_and_score(split: Path, rows: int) -> None:
    """At three cuts: least squares, an epoch of the task fit, and scoring, all on `rows` rows."""
    job = fitting(split, rows, StitchOptions(epochs=1), [Cut(1, 1), Cut(4, 4), Cut(8, 8)])
    evaluate(job.pair, fit_task(job), job.rows.task, job.rows.in_order())


def fitting(folder: Path, rows: int, options: StitchOptions, cuts: Sequence[Cut] | None = None) -> Fitting:
    split = PreparedSplit(folder)
    bottom, top = (build_network(Model(**RESNET), Shape(split.summary.classes, 3, [32, 32]), seed) for seed in (0, 1))
    paired = PairedRows.of(TASKS.load(split.summary.task), split, bottom, top, torch.device("cpu"))
    return Fitting(Pair(bottom.model, top.model, cuts), paired.at_most(rows), options)


def prepared(folder: Path) -> Path:
    images = []
    for pixels in np.random.default_rng(0).integers(0, 256, (MANY_ROWS, 32, 32, 3), np.uint8):
        Image.fromarray(pixels).save(file := io.BytesIO(), format="PNG")
        images.append({"bytes": file.getvalue(), "path": None})
    pq.write_table(pa.table({"image": images, "label": np.arange(MANY_ROWS) % 10}), folder / "rows.parquet")
    values = {"datasets": {"noise": {"files": {"train": "rows.parquet"}}}, "models": {"resnet": RESNET}}
    (study := folder / "study.yaml").write_text(yaml.safe_dump(values))
    frozen = freeze([load_study(study)], Results(folder / "results"), (), preview=False)
    key = next(key for key in frozen.plan.steps if key.startswith("prepare"))
    if run_step(frozen, key):
        raise RuntimeError("the images could not be read")
    return frozen.results.step(key).path
