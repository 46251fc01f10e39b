"""From a reader's rows to the prepared form of one split."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lamina.data.classes import a_few, coarsen, in_order
from lamina.data.copies import group_numbers, originals_of
from lamina.data.cuts import cut_rows, first_rows, quantile_strata
from lamina.data.prepared import ROWS_FILE, SUMMARY_FILE, Summary
from lamina.data.source import Indices, SourceRows, check_same_columns
from lamina.data.write import Progress, Values, digests_of, write_rows
from lamina.errors import InputError, Notice, suggest
from lamina.store.records import write_record
from lamina.study.schema.data import CLASSIFICATION


@dataclass(frozen=True)
class Request:
    task: str
    split: str
    max_length: int | None
    cuts: Mapping[str, float | str] = field(default_factory=dict)
    limit: int | None = None
    coarse: Mapping[str, Sequence[str]] | None = None
    rows_id: str | None = None
    pixel_range: Sequence[float] | None = None


def prepare_split(
    source: SourceRows, training: SourceRows, request: Request, folder: Path, *, threads: int, progress: Progress
) -> Summary:
    """`training` decides the classes. It is `source` itself if the split is cut from the training data."""
    task, running = request.task, request.task == "language-modelling"
    check_same_columns(training, source)
    classes = _classes_of(training) if task in (*CLASSIFICATION, "detection") else []
    values: dict[str, Any] = {role: source.values[role] for role in ("text", "text_pair") if role in source.values}
    originals = None
    if request.cuts and not source.reads_on:
        digests = digests_of(source, running=running, threads=threads, pixel_range=request.pixel_range)
        originals = originals_of(digests)
    groups = group_numbers(source.values["group"]) if "group" in source.values else None
    strata: NDArray[Any] = np.zeros(source.count, dtype=np.int8)
    if task in CLASSIFICATION:
        strata = values["label"] = _label_indices(source, classes)
        if request.coarse:
            classes, homes = coarsen(classes, request.coarse)
            values |= {"fine_label": strata, "label": homes.astype(strata.dtype)[strata]}
    elif task == "regression":
        values["label"] = source.values["label"]
        strata = quantile_strata(np.fromiter(values["label"], np.float64, source.count))
    elif task == "detection":
        values["objects"] = _indexed_objects(source, classes)
    if "label" in values and groups is not None:
        values["group"] = groups

    rows = whole = cut_rows(source.count if running else strata, request.cuts, request.split, groups, originals)
    del originals
    if request.limit and not running:
        rows = whole[first_rows(strata[whole], request.limit)] if task in CLASSIFICATION else whole[: request.limit]
    if running and not any(values["text"][row].strip() for row in rows):
        raise InputError(f"{source.place(rows[0])}: the {request.split} split is all blank; cut more rows with `split`")
    counts = _class_counts(values, rows, len(classes))
    _tell_lost(f"`limit` leaves the {request.split} split", classes, _class_counts(values, whole, len(classes)), counts)
    if request.split == "train" and request.cuts:
        everything = _class_counts(values, slice(None), len(classes))
        _tell_lost("`split` leaves the train split", classes, everything, _class_counts(values, whole, len(classes)))
    if training is not source and task in CLASSIFICATION and training.classes:
        _tell_untrained(source, training)

    shapes = write_rows(
        folder / ROWS_FILE,
        source,
        values,
        rows,
        running=running,
        threads=threads,
        progress=progress,
        pixel_range=request.pixel_range,
    )
    sizes = {shape[:2] for shape in shapes}
    summary = Summary(
        task,
        request.split,
        len(rows),
        classes,
        counts.tolist(),
        channels=max((shape[2] for shape in shapes), default=None),
        image_size=list(sizes.pop()) if len(sizes) == 1 else None,
        max_length=request.max_length,
        windows=request.limit if running else None,
        columns=dict(source.columns),
    )
    write_record(folder / SUMMARY_FILE, asdict(summary) | ({"rows_id": request.rows_id} if request.rows_id else {}))
    return summary


def _classes_of(source: SourceRows) -> list[str]:
    return list(source.classes) if source.classes else in_order(source.values["label"])


def _label_indices(source: SourceRows, classes: Sequence[str]) -> NDArray[Any]:
    index = {name: position for position, name in enumerate(classes)}
    indices = (_index_of(name, index, source, row) for row, name in enumerate(source.values["label"]))
    return np.fromiter(indices, np.min_scalar_type(len(classes)), source.count)


def _indexed_objects(source: SourceRows, classes: Sequence[str]) -> list[list[dict[str, Any]]]:
    index = {name: position for position, name in enumerate(classes)}
    return [
        [found | {"label": _index_of(found["label"], index, source, row)} for found in objects]
        for row, objects in enumerate(source.values["objects"])
    ]


def _index_of(name: str, index: Mapping[str, int], source: SourceRows, row: int) -> int:
    if name not in index:
        raise InputError(
            f"{source.place(row)}: the label '{name}' is not in the training data, so correct or remove the row; "
            f"{suggest(name, index)}"
        )
    return index[name]


def _class_counts(values: Values, rows: Indices | slice, classes: int) -> Indices:
    if "objects" in values:
        chosen = np.arange(len(values["objects"]))[rows]
        labels = np.array([found["label"] for row in chosen for found in values["objects"][row]], np.int64)
    else:
        labels = np.asarray(values["label"])[rows] if classes else np.zeros(0, np.int64)
    return np.bincount(labels, minlength=classes)


def _tell_lost(cause: str, classes: Sequence[str], before: Indices, after: Indices) -> None:
    if lost := [classes[index] for index in np.flatnonzero((before > 0) & (after == 0)).tolist()]:
        warnings.warn(f"{cause} without {len(lost)} of its classes: {a_few(lost)}", Notice, 1)


def _tell_untrained(source: SourceRows, training: SourceRows) -> None:
    """A class that the training data declares may still have no row there."""
    seen = set(training.values["label"])
    for row, name in enumerate(source.values["label"]):
        if name not in seen:
            warnings.warn(f"{source.place(row)}: the class '{name}' has no row in the training data", Notice, 1)
            return
