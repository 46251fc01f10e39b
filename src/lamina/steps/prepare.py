"""One split of a data set, in the prepared form."""

from collections.abc import Mapping
from typing import Any

from lamina.data.prepare import classes_of, prepare_split
from lamina.data.readers.parquet import read_parquet
from lamina.data.source import SourceRows
from lamina.registry import BUILTINS
from lamina.steps.job import Job


def run(job: Job) -> None:
    settings = job.settings
    source = _read(job, settings["source"])
    summary = prepare_split(
        source,
        job.out,
        task=settings["reading"].get("task", "image-classification"),
        split=settings["split"],
        classes=classes_of(_read(job, settings["classes_from"]) if "classes_from" in settings else source),
        cuts=settings.get("cuts", {}),
        limit=settings.get("limit"),
        progress=job.journal.progress,
    )
    print(f"{summary.rows} rows; by class: {dict(zip(summary.classes, summary.class_counts, strict=True))}")
    job.journal.metrics({"rows": summary.rows, "classes": len(summary.classes)})


def _read(job: Job, source: Mapping[str, Any]) -> SourceRows:
    if "builtin" in source:
        rows: SourceRows = BUILTINS.load(source["builtin"])(source["part"])
        return rows
    reading = job.settings["reading"]
    return read_parquet(job.locate(source["files"]), reading.get("image"), reading.get("label"))
