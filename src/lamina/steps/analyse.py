"""All the small analyses of one run, from its caches alone."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lamina.activations.parquet import FeatureCache
from lamina.activations.scores import read_scores
from lamina.measures import compare
from lamina.measures.depth import effective_depth, relative_depth, saturation
from lamina.registry import TASKS
from lamina.steps.job import Job
from lamina.store.records import read_record
from lamina.store.rows import write_rows
from lamina.study.schema.analyses import Analyses

Rows = list[dict[str, Any]]


def run(job: Job) -> None:
    settings = Analyses.model_validate(job.settings)
    layers: Rows = []
    similarity: Rows = []
    splits = [split for split in ("test", "validation", "train") if split in job.step.inputs]
    for split in splits:
        metrics = _readout_metrics(job.input(split))
        if split == splits[0] and "accuracy" in metrics:
            summary = {
                "effective_depth": effective_depth(metrics["accuracy"], settings.depth.epsilon),
                "effective_depth_relative": relative_depth(metrics["accuracy"], settings.depth.tolerance),
            }
            job.journal.metrics(summary)
            write_rows(job.out, "runs", [summary])
        cache = FeatureCache(job.input(split))
        blocks = cache.select(layer for layer in cache.layers if layer)
        measures = settings.similarity.measures if settings.similarity else []
        against = None if measures else blocks.select(blocks.layers[-1:])
        matrices = compare(blocks, against, sorted({"cosine", "cka", *measures}))
        metrics |= {f"{name}_to_last": matrices[name][:, -1] for name in ("cosine", "cka")}
        for position, layer in enumerate(blocks.layers):
            values = {name: by_layer[position] for name, by_layer in metrics.items()}
            job.journal.metrics({f"{split}/{name}": value for name, value in values.items()}, step=layer)
            layers += [{"split": split, "layer": layer, "metric": name, "value": v} for name, v in values.items()]
        similarity += [
            {"split": split, "layer_a": blocks.layers[a], "layer_b": blocks.layers[b], "measure": name, "value": value}
            for name in measures
            for (a, b), value in np.ndenumerate(matrices[name])
        ]
    write_rows(job.out, "layers", layers)
    write_rows(job.out, "similarity", similarity)


def _readout_metrics(cache: Path) -> dict[str, NDArray[np.float64]]:
    if (stored := read_scores(cache)) is None:
        return {}
    scores, labels = stored
    task = TASKS.load(read_record(cache / "cache.json")["task"])
    return {**task.metrics(scores, labels), "saturated_at": saturation(scores["prediction"])}
