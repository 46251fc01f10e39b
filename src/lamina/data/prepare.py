"""From a reader's rows to the prepared form of one split."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lamina.data.classes import coarsen, in_order
from lamina.data.copies import group_numbers, originals_of
from lamina.data.cuts import cut_rows, first_rows, quantile_strata
from lamina.data.prepared import ROWS_FILE, SUMMARY_FILE, Summary
from lamina.data.source import Indices, SourceRows, check_same_columns
from lamina.data.tags import check_tags, tags_in
from lamina.data.write import Progress, Values, write_rows
from lamina.errors import InputError, a_few, notify, suggest
from lamina.registry import INPUTS, traits_of
from lamina.store.records import write_record
from lamina.study.schema.prepare import Prepare
from lamina.traits import Traits

_TRIAL_ROWS_A_CLASS, _TRIAL_LINES_A_WINDOW = 3, 200


def prepare_split(
    source: SourceRows, training: SourceRows, settings: Prepare, folder: Path, threads: int, progress: Progress
) -> Summary:
    """`training` decides the classes. It is `source` itself if the split is cut from the training data."""
    reading, task = settings.reading, settings.reading.traits
    inputs, running = INPUTS.load(reading.kind.name), task.predicts_next_token
    check_same_columns(training, source, labels=not reading.unlabelled_train)
    classes = []
    # With `unlabelled_train`, `task` has no labels, and the split still gets the test data's classes.
    if traits_of(reading.task).has_classes:
        classes = list(training.classes or in_order(tags_in(training) if task.has_tags else training.values["label"]))
    originals = None
    if settings.cuts and not source.reads_on and not settings.trial_rows:
        originals = originals_of(inputs.digests(source, reading, threads))
    groups = group_numbers(source.values["group"]) if "group" in source.values else None
    values, strata = _columns(source, task, classes)
    if task.has_row_classes and settings.coarse:
        classes, homes = coarsen(classes, settings.coarse)
        values |= {"fine_label": strata, "label": homes.astype(strata.dtype)[strata]}
    if ("label" in values or task.has_tags) and groups is not None:
        values["group"] = groups

    if running and settings.cuts and source.count == 1:
        raise InputError(f"{source.place(0)} is the whole text, and splits are cut by lines; break it into lines")
    rows = whole = cut_rows(source.count if running else strata, settings.cuts, settings.split, groups, originals)
    del originals
    trial = settings.trial_rows and max(settings.trial_rows, _TRIAL_ROWS_A_CLASS * len(classes))
    limit = min(filter(None, (settings.limit, trial)), default=None)
    if limit and not running:
        rows = whole[first_rows(strata[whole], limit)] if task.has_row_classes else whole[:limit]
    elif trial:
        rows = whole[: trial * _TRIAL_LINES_A_WINDOW]
    if running and not any(values["text"][row].strip() for row in rows):
        raise InputError(
            f"{source.place(rows[0])}: the {settings.split} split is all blank; cut more rows with `split`"
        )
    counts, unlimited = (_class_counts(values, some, classes) for some in (rows, whole))
    _tell_lost(f"`limit` leaves the {settings.split} split", classes, unlimited, counts)
    if settings.split == "train" and settings.cuts:
        everything = _class_counts(values, slice(None), classes)
        _tell_lost("`split` leaves the train split", classes, everything, unlimited)
    if training is not source and task.has_row_classes and training.classes:
        _tell_untrained(source, training)

    write = functools.partial(write_rows, folder / ROWS_FILE, values, rows, progress)
    summary = Summary(
        task.name,
        settings.split,
        len(rows),
        classes,
        counts.tolist(),
        **inputs.store(source, rows, reading, threads, write),
        max_length=reading.max_length,
        windows=limit if running else None,
        columns=dict(source.columns),
    )
    write_record(folder / SUMMARY_FILE, asdict(summary) | ({"rows_id": settings.rows_id} if settings.rows_id else {}))
    return summary


def _columns(source: SourceRows, task: Traits, classes: Sequence[str]) -> tuple[dict[str, Any], NDArray[Any]]:
    """The texts and labels of all rows as they are stored, and what cuts are stratified by."""
    index = {name: position for position, name in enumerate(classes)}

    def index_of(row: int, name: str) -> int:
        if name not in index:
            problem = f"the label '{name}' is not in the training data, so correct or remove the row"
            raise InputError(f"{source.place(row)}: {problem}; {suggest(name, index)}")
        return index[name]

    values: dict[str, Any] = {role: source.values[role] for role in ("text", "text_pair") if role in source.values}
    strata: NDArray[Any] = np.zeros(source.count, dtype=np.int8)
    if task.has_row_classes:
        indices = (index_of(row, name) for row, name in enumerate(source.values["label"]))
        strata = values["label"] = np.fromiter(indices, np.min_scalar_type(len(classes)), source.count)
    elif task.has_row_labels:
        values["label"] = source.values["label"]
        strata = quantile_strata(np.fromiter(values["label"], np.float64, source.count))
    elif task.has_objects:
        values["objects"] = [
            [found | {"label": index_of(row, found["label"])} for found in objects]
            for row, objects in enumerate(source.values["objects"])
        ]
    elif task.has_tags:
        check_tags(source, classes)
        values |= {role: source.values[role] for role in ("words", "tags")}
    return values, strata


def _class_counts(values: Values, rows: Indices | slice, classes: Sequence[str]) -> Indices:
    if "tags" in values:
        chosen = np.arange(len(values["tags"]))[rows].tolist()
        counts = Counter(tag for row in chosen for tag in values["tags"][row])
        return np.array([counts[name] for name in classes])
    if "objects" in values:
        chosen = np.arange(len(values["objects"]))[rows]
        labels = np.array([found["label"] for row in chosen for found in values["objects"][row]], np.int64)
    else:
        labels = np.asarray(values["label"])[rows] if classes and "label" in values else np.zeros(0, np.int64)
    return np.bincount(labels, minlength=len(classes))


def _tell_lost(cause: str, classes: Sequence[str], before: Indices, after: Indices) -> None:
    if lost := [classes[index] for index in np.flatnonzero((before > 0) & (after == 0)).tolist()]:
        notify(f"{cause} without {len(lost)} of its classes: {a_few(lost)}")


def _tell_untrained(source: SourceRows, training: SourceRows) -> None:
    """A class that the training data declares may still have no row there."""
    seen = set(training.values["label"])
    for row, name in enumerate(source.values["label"]):
        if name not in seen:
            notify(f"{source.place(row)}: the class '{name}' has no row in the training data")
            return
