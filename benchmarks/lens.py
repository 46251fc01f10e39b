"""The tuned lens with its default settings, on DistilGPT2 and WikiText-2: every step of a study, on one thread.

It is fitted on the validation text, and scored on the start of the test text. It reads both from the folder that
LAMINA_SHARED names, and downloads the model.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import polars as pl
import yaml

from benchmarks.caching import DATA
from benchmarks.harness import Figure
from lamina.launch.folder import freeze, launching
from lamina.steps.runner import run_step
from lamina.store.layout import Results, log_tail
from lamina.study.load import load_study

FILES = {"train": str(DATA / "wikitext-2/wiki.valid.raw"), "test": str(DATA / "wikitext-2/wiki.test.raw")}
STUDY = {
    "datasets": {"wikitext2": {"task": "language-modelling", "files": FILES, "max_length": 256, "limit": {"test": 16}}},
    "models": {"distilgpt2": {"hf": "distilbert/distilgpt2"}},
    "analyses": {"lens": {}},
}


def run() -> Iterator[Figure]:
    if not DATA.is_dir():
        print(f"  skipped, since {DATA} is absent")
        return
    with tempfile.TemporaryDirectory() as name:
        yield from measure(Path(name))


def measure(folder: Path) -> Iterator[Figure]:
    start = time.perf_counter()
    (study := folder / "study.yaml").write_text(yaml.safe_dump(STUDY))
    frozen = freeze([load_study(study)], Results(folder / "results"), (), preview=False)
    with launching(frozen):
        for key in frozen.todo:
            if run_step(frozen, key):
                raise RuntimeError(log_tail(frozen.results.step(key).log, 20))
    wall = time.perf_counter() - start
    tables = next(frozen.results.step(key).path for key in frozen.todo if key.startswith("tables/"))
    layers = pl.read_parquet(tables / "layers.parquet").sort("layer")
    (*plain, last), lens = (layers.filter(metric=metric)["value"].to_list() for metric in ("loss", "lens_loss"))
    for layer, (before, after) in enumerate(zip(plain, lens, strict=False), start=1):
        closed, detail = (before - after) / (before - last), f"loss {before:.3f} to {after:.3f}; last layer {last:.3f}"
        target = 0.75 if layer == len(lens) // 2 else 0.001
        yield Figure(f"Layer {layer}: share of the gap that the lens closes", closed, at_least=target, detail=detail)
    detail = f"{wall / 60:.1f} by the wall clock"
    yield Figure("Minutes of CPU time, with imports", time.process_time() / 60, at_most=10, detail=detail)
