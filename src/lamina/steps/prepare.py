"""One split of a data set, in the prepared form."""

import tempfile
from pathlib import Path

from lamina.data.prepare import prepare_split
from lamina.data.readers.files import read_files
from lamina.data.readers.hub import read_hub
from lamina.data.room import check_room
from lamina.data.source import SourceRows
from lamina.registry import BUILTINS
from lamina.steps.job import Job
from lamina.study.plan.companions import places_within
from lamina.study.schema.prepare import Prepare, Reading, Source


def run(job: Job) -> None:
    settings = job.spec(Prepare)
    reading = settings.reading.model_copy(update={"also_classes": settings.also_classes})
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        labelled = reading.model_copy(update={"unlabelled_train": False})
        training = settings.classes_from and _read(job, settings.classes_from, labelled, Path(scratch))
        known = reading.also_classes
        if training and reading.traits.has_row_classes:
            known = list(training.classes or sorted(set(training.values["label"])))
        reading = reading.model_copy(update={"also_classes": known, "group": settings.group})
        source = _read(job, settings.source, reading, Path(scratch))
        check_room(source, settings, job.out, job.threads)
        summary = prepare_split(source, training or source, settings, job.out, job.threads, job.journal.progress)
    print(f"{summary.rows} rows" + "".join(f"; {role} from {name}" for role, name in summary.columns.items()))
    if summary.classes:
        print(f"by class: {dict(zip(summary.classes, summary.class_counts, strict=True))}")
    job.journal.metrics({"rows": summary.rows, "classes": len(summary.classes)})


def _read(job: Job, source: Source, reading: Reading, scratch: Path) -> SourceRows:
    def fits(copy: list[Path]) -> bool:
        if source.names is not None:
            return [path.name for path in copy] == source.names
        return places_within(copy, reading) == source.within

    if source.builtin:
        rows: SourceRows = BUILTINS.load(source.builtin)(source.part)
        return rows
    if source.files:
        return read_files(job.locate(source.files, fits), reading.model_copy(update={"sheet": source.sheet}))
    location = str(job.locate(source.hub_folder)[0] if source.hub_folder else source.hub)
    return read_hub(location, source.commit, source.subset, str(source.part), reading, scratch)
