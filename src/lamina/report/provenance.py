"""Tables that say where the results came from: the data, the settings, the steps and their notices."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from lamina.data.prepared import PreparedSplit
from lamina.report.tables import Tables
from lamina.store.layout import Results
from lamina.store.manifest import read_manifest

Records = Sequence[Mapping[str, Any]]


def gather_provenance(runs: Records, parts: Records, results: Results) -> Tables:
    steps, notices = [], []
    for key, owner in dict.fromkeys((part["step"], part["owner"]) for part in parts):
        if manifest := read_manifest(results.step(key)):
            kind, _, step_id = key.partition("/")
            steps.append((owner, kind, step_id, manifest.code, json.dumps(manifest.environment)))
            notices += [(owner, kind, text) for text in manifest.notices]
    settings = [
        (run["run"], key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for run in runs
        for key, value in run["settings"].items()
    ]
    return {
        "data": _data(runs, {part["step"] for part in parts}, results),
        "settings": _text_table(settings, "run", "setting", "value"),
        "steps": _text_table(steps, "run", "step", "id", "code", "environment"),
        "notices": _text_table(notices, "run", "step", "notice"),
    }


def _text_table(rows: Sequence[tuple[str, ...]], *names: str) -> pl.DataFrame:
    return pl.DataFrame(rows, schema=dict.fromkeys(names, pl.String), orient="row")


def _data(runs: Records, prepared: set[str], results: Results) -> pl.DataFrame:
    """One row for each split, with the number of its rows whose content is also among the training rows."""
    rows = []
    for name, keys in dict.fromkeys((run["dataset"], tuple(run["splits"])) for run in runs):
        splits = [PreparedSplit(results.step(key).path) for key in keys if key in prepared]
        training = next((split for split in splits if split.summary.split == "train"), None)
        for split in splits:
            about, shared = split.summary, None
            if training is not None and split is not training:
                shared = int(np.isin(split.column("digest"), training.column("digest")).sum())
            counts = json.dumps(dict(zip(about.classes, about.class_counts, strict=True)), ensure_ascii=False)
            rows.append((name, about.split, split.id, about.rows, shared, counts))
    text, whole = pl.String, pl.Int64
    schema = {"dataset": text, "split": text, "id": text, "rows": whole, "also_in_train": whole, "class_counts": text}
    return pl.DataFrame(list(dict.fromkeys(rows)), schema=schema, orient="row")
