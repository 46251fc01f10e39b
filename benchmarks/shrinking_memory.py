"""The memory that shrinking takes with ten times the rows. The model is tiny, so that it hides nothing."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import Figure, peak_memory
from lamina.steps.runner import run_step
from tests.lab import Lab
from tests.zoo import CLASSES, WORDS, Zoo


def run() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        model = Zoo(Path(scratch)).folder("bert")
        few, many = (peak(Lab(Path(scratch, str(scale))), model, scale) for scale in (1, 10))
    detail = f"{many / 1e6:,.0f} MB against {few / 1e6:,.0f} MB"
    yield Figure("peak memory, 500,000 rows over 50,000", many / few, at_most=1.1, detail=detail)


def peak(lab: Lab, model: Path, scale: int) -> int:
    words = pl.DataFrame(np.random.default_rng(0).choice(WORDS[:-1], (50_000 * scale, 20)))
    labels = pl.Series(np.resize(CLASSES, len(words)))
    words.select(text=pl.concat_str(pl.all(), separator=" "), label=labels).write_csv(lab.folder / "texts.csv")
    data = {"task": "text-classification", "files": {"train": "texts.csv"}, "split": {"test": "default"}}
    tokens = {f"{stage}_tokens": 5_000 * scale for stage in ("choice", "repair", "distil")}
    study = {"datasets": {"texts": data}, "models": {"bert": {"hf": str(model)}}, "run": {"cache": {"layers": []}}}
    path = lab.write({"analyses": {"shrinking": {"keep": [2], "repair": ["distil"], **tokens}}}, base=study)
    steps(lab, path, ("prepare",))
    return peak_memory(steps, lab, path, ("choose", "shrink", "assess"))


def steps(lab: Lab, study: Path, kinds: tuple[str, ...]) -> None:
    frozen = lab.freeze(study)
    for key in frozen.todo:
        if frozen.plan.steps[key].kind in kinds and run_step(frozen, key):
            raise RuntimeError(lab.results.step(key).log.read_text())
