"""The study `tasks/speech`, and the features of its batches against plain transformers on one clip at a time."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch
import transformers

from benchmarks.harness import Figure
from lamina.activations.parquet import FeatureCache
from lamina.study.load import find_study
from tests.lab import SHARED, Lab

CLIPS, COMPARED = SHARED / "data/spoken-digits/test", 12


def run() -> Iterator[Figure]:
    if CLIPS.is_dir():
        with tempfile.TemporaryDirectory() as folder:
            yield from figures(Lab(Path(folder)))


def figures(lab: Lab, *changes: str) -> Iterator[Figure]:
    study, sets = find_study("tasks/speech"), [f"datasets.fsdd.files.test={CLIPS}", *changes]
    lab.run(study, sets=sets, report=True)
    probes = lab.table(study, "layers", sets=sets).filter(metric="probe")
    for row in lab.table(study, "runs", sets=sets).iter_rows(named=True):
        curve = probes.filter(run=row["run"]).sort("layer")["value"]
        name = f"{row['model']}: the best layer for the {row['data.label']}"
        yield Figure(name, int(curve.arg_max()) + 1, detail=" ".join(f"{value:.2f}" for value in curve))
    paths = sorted(CLIPS.glob("*.wav"))
    for name, step in {
        step.settings["subject"]["model"]["hf"]: step for step in lab.steps(study, "cache", sets=sets)
    }.items():
        cache = FeatureCache(lab.results.step(step.key).path)
        rows = np.linspace(0, cache.samples - 1, COMPARED).astype(int)
        ours = np.stack([cache.read(layer)[rows] for layer in cache.layers], axis=1)
        theirs = plainly(name, [paths[row] for row in cache.column("sample_id")[rows]])
        error = np.linalg.norm(ours - theirs, axis=2) / np.linalg.norm(theirs, axis=2)
        detail = f"the worst of {COMPARED} clips at {len(cache.layers)} layers"
        yield Figure(f"{name}: relative error", float(error.max()), at_most=1e-4, detail=detail)


@torch.no_grad()
def plainly(name: str, paths: list[Path]) -> np.ndarray:
    """`[clips, layers, width]`: the mean over each clip's own frames, before any final norm."""
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
    model, whisper, means = transformers.AutoModel.from_pretrained(name), "whisper" in name, []
    if whisper:
        model = model.encoder
        model.layer_norm = torch.nn.Identity()
    for path in paths:
        wave = soxr.resample(*soundfile.read(path, dtype="float32"), 16_000)
        layers = model(**extractor(wave, sampling_rate=16_000, return_tensors="pt"), output_hidden_states=True)
        frames = -(-len(wave) // 320) if whisper else None
        means.append([hidden[0, :frames].mean(dim=0).numpy() for hidden in layers.hidden_states])
    return np.array(means)
