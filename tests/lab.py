"""A folder with studies, data and results, in which tests run the real pipeline."""

import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from PIL import Image

from lamina.errors import InputError
from lamina.launch.folder import freeze, launching
from lamina.steps.runner import run_step
from lamina.store.journal import JournalReader
from lamina.store.layout import Results, log_tail
from lamina.store.manifest import read_manifest
from lamina.study.dotted import merged
from lamina.study.load import load_study

ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("LAMINA_SHARED", ROOT.parent / "shared"))
"""Real data, studies and reference figures, which are not part of the repository."""
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason=f"{SHARED} is absent")

TINY_VIT = {
    "timm": "vit_tiny_patch16_224",
    "pretrained": False,
    "args": {"patch_size": 4, "embed_dim": 16, "depth": 3, "num_heads": 2, "mlp_ratio": 2},
}
TINY_STUDY = {
    "datasets": {"bars": {"files": {"train": "train.parquet", "test": "test.parquet"}}},
    "models": {"tiny": TINY_VIT},
    "run": {"train": {"epochs": 2, "batch_size": 16, "lr": 0.01}},
}


def png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, format="PNG")
    return buffer.getvalue()


def bars(rows, seed):
    """Noisy 8 × 8 images whose class, 0 to 2, is the place of a bright bar."""
    pixels = np.random.default_rng(seed).integers(0, 200, (rows, 8, 8), dtype=np.uint8)
    labels = np.arange(rows) % 3
    pixels[np.arange(rows), labels] = 255
    return pixels, labels


def write_images(path, rows=60, seed=0):
    pixels, labels = bars(rows, seed)
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"image": [{"bytes": png(p), "path": None} for p in pixels], "label": labels}), path)


class Lab:
    def __init__(self, folder):
        self.folder = folder
        self.results = Results(folder / "results")
        write_images(folder / "train.parquet", 60, seed=0)
        write_images(folder / "test.parquet", 45, seed=1)

    def write(self, changes=None, name="study", base=TINY_STUDY):
        """`changes` are laid over `base`; text is written as it is."""
        path = self.folder / f"{name}.yaml"
        if not isinstance(changes, str):
            changes = yaml.safe_dump(json.loads(json.dumps(merged(base, changes or {}))), sort_keys=False)
        path.write_text(changes, encoding="utf-8")
        return path

    def freeze(self, study, *, sets=(), only=(), refresh=(), preview=False):
        return freeze([load_study(study, sets, only)], self.results, refresh, preview=preview)

    def run(self, study, *, report=False, **options):
        """Run the steps in this process, which is far quicker than through Snakemake. Returns those that did work.

        A step that refuses its input raises that InputError here.
        """
        frozen = self.freeze(study, **options)
        with launching(frozen):
            return self._run(frozen, report)

    def _run(self, frozen, report):
        worked = []
        for key in frozen.todo:
            step, folder = frozen.plan.steps[key], self.results.step(key)
            if step.kind == "report" and not report:
                continue
            status = run_step(frozen, key)
            if status == 2:
                raise InputError(JournalReader(folder.journal).attempts()[-1].error)
            if status:
                raise RuntimeError(log_tail(folder.log, 40))
            if read_manifest(folder).launch == frozen.launch:
                worked.append(step)
        return worked

    def steps(self, study, kind, **options):
        return [step for step in self.freeze(study, **options).plan.steps.values() if step.kind == kind]

    def folders(self, study, kind, **options):
        return [self.results.step(step.key).path for step in self.steps(study, kind, **options)]

    def table(self, study, name, **options):
        return pl.read_parquet((self.folders(study, "tables", **options)[0] / f"{name}.parquet").read_bytes())

    def command(self, *arguments):
        return [sys.executable, "-m", "lamina", *map(str, arguments)]

    def environment(self, **extra):
        inherited = {key: value for key, value in os.environ.items() if key != "MLFLOW_TRACKING_URI"}
        return inherited | {"PYTHONPATH": str(ROOT / "src"), "COLUMNS": "160"} | extra

    def snakemake(self, *arguments, **extra):
        command = [sys.executable, "-m", "snakemake", *map(str, arguments)]
        return subprocess.run(command, cwd=self.folder, env=self.environment(**extra), capture_output=True, text=True)

    def cli(self, *arguments, **extra):
        """The real command, in the lab's folder."""
        environment = self.environment(**extra)
        return subprocess.run(
            self.command(*arguments), cwd=self.folder, env=environment, capture_output=True, text=True
        )
