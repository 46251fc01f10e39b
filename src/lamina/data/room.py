"""Whether a split will fit on the disk, told from a sample before the long work starts."""

import contextlib
import shutil
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from rich.filesize import decimal

from lamina.data.cuts import rows_in
from lamina.data.source import SourceRows
from lamina.data.write import Fill
from lamina.errors import InputError, Notice
from lamina.registry import INPUTS
from lamina.study.schema.prepare import Prepare

SAMPLE = 128
_FIXED_BYTES = 32
"""A row's id, digest and label, and the offset of its content."""


def check_room(source: SourceRows, settings: Prepare, folder: Path, threads: int) -> None:
    rows = rows_in(source.count, settings.cuts, settings.split)
    if not settings.reading.traits.predicts_next_token:
        rows = min(filter(None, (rows, settings.limit, settings.trial_rows)), default=0)
    size = round(rows * _bytes_a_row(source, settings, threads)) if rows > 0 else 0
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"the {settings.split} split will take about {decimal(size)}, and the disk of {folder} has "
            f"{decimal(free)} free; make room, give another --results, or set the data set's `limit`"
        )


def _bytes_a_row(source: SourceRows, settings: Prepare, threads: int) -> float:
    sample = np.linspace(0, source.count - 1, min(SAMPLE, source.count)).astype(np.int64)
    texts = {role: source.values[role] for role in ("text", "text_pair") if role in source.values}
    batch: dict[str, list[Any]] = {role: [cells[row] for row in sample.tolist()] for role, cells in texts.items()}
    size = sum(len(text.encode()) for cells in batch.values() for text in cells)

    def measure(fill: Fill, _: int, column: str = "", *others: str) -> None:
        nonlocal size
        size += sum(map(len, fill(batch | {"sample_id": sample.tolist()}).get(column, ())))

    # What is wrong with a row is said when it is written, if it is among the split's.
    with warnings.catch_warnings(action="ignore", category=Notice), contextlib.suppress(InputError):
        if source.media:
            INPUTS.load(settings.reading.kind.name).store(source, sample, settings.reading, threads, measure)
    return _FIXED_BYTES + size / len(sample)
