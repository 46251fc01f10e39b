"""The binary batches of CIFAR-10 and CIFAR-100: one or two label bytes, then three planes of 32 × 32 pixels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lamina.data.readers.decoding import read_text
from lamina.data.source import Column, Table, column_of
from lamina.errors import InputError

_PIXELS = 3 * 32 * 32
_LAYOUTS = ({"label": 10}, {"coarse_label": 20, "label": 100})
"""The label bytes in order, each with its number of classes."""


def read_cifar(paths: Sequence[Path]) -> list[Table]:
    """Files other than `.bin` list the classes' names. Which label a list is for shows in its length."""
    batches = [path for path in paths if path.suffix.lower() == ".bin"]
    names = {}
    for path in (path for path in paths if path not in batches):
        listed = read_text(path, None).split()
        if len(listed) not in (10, 20, 100):
            raise InputError(f"{path} is neither a CIFAR batch nor a list of its classes; leave it out of `files`")
        names[len(listed)] = listed
    return [_table(path, names) for path in batches]


def _table(path: Path, names: dict[int, list[str]]) -> Table:
    size = path.stat().st_size
    for layout in _LAYOUTS:
        if size and size % (len(layout) + _PIXELS) == 0:
            records = np.memmap(path, np.uint8, "r").reshape(-1, len(layout) + _PIXELS)
            if (records[:, : len(layout)] < list(layout.values())).all():
                break
    else:
        raise InputError(f"{path} is not a whole binary batch of CIFAR-10 or CIFAR-100; download it again")
    pixels = records[:, len(layout) :].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    columns = [Column("image", media=lambda rows: (np.array(pixels[row]) for row in rows.tolist()))]
    for byte, (name, classes) in enumerate(layout.items()):
        columns.append(column_of(name, records[:, byte].tolist(), names.get(classes) or list(map(str, range(classes)))))
    return Table(str(path), len(records), columns, lambda row: f"{path}, image {row + 1}")
