"""One split of a data set, in the prepared form."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lamina.data.prepare import Request, prepare_split
from lamina.data.readers.files import read_files
from lamina.data.readers.hub import read_hub
from lamina.data.source import Reading, SourceRows
from lamina.registry import BUILTINS
from lamina.steps.job import Job
from lamina.study.plan.companions import places_within
from lamina.study.schema.data import CLASSIFICATION


def run(job: Job) -> None:
    settings = job.step.settings
    options = dict(settings["reading"])
    max_length = options.pop("max_length", None)
    pixel_range = options.pop("pixel_range", None)
    reading = Reading(**options, also_classes=settings.get("also_classes", ()))
    given = {key: settings[key] for key in ("cuts", "limit", "coarse", "rows_id") if key in settings}
    request = Request(reading.task, settings["split"], max_length, pixel_range=pixel_range, **given)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        training = _read(job, settings["classes_from"], reading, Path(scratch)) if "classes_from" in settings else None
        if training and reading.task in CLASSIFICATION:
            reading = replace(reading, also_classes=training.classes or sorted(set(training.values["label"])))
        source = _read(job, settings["source"], replace(reading, group=settings.get("group")), Path(scratch))
        training = training or source
        summary = prepare_split(source, training, request, job.out, threads=job.threads, progress=job.journal.progress)
    print(f"{summary.rows} rows" + "".join(f"; {role} from {name}" for role, name in summary.columns.items()))
    if summary.classes:
        print(f"by class: {dict(zip(summary.classes, summary.class_counts, strict=True))}")
    job.journal.metrics({"rows": summary.rows, "classes": len(summary.classes)})


def _read(job: Job, source: Mapping[str, Any], reading: Reading, scratch: Path) -> SourceRows:
    def fits(copy: list[Path]) -> bool:
        if "names" in source:
            return bool([path.name for path in copy] == source["names"])
        return bool(places_within(copy, reading.task) == source.get("within", []))

    if "builtin" in source:
        rows: SourceRows = BUILTINS.load(source["builtin"])(source["part"])
        return rows
    if "files" in source:
        return read_files(job.locate(source["files"], fits), replace(reading, sheet=source.get("sheet")))
    location = source.get("hub") or str(job.locate(source["hub_folder"])[0])
    return read_hub(location, source.get("commit"), source.get("subset"), source["part"], reading, scratch)
