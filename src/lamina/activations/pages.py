"""Read a feature column's floats straight from its Parquet page.

Arrow decodes two nesting levels for every value of a list column, which costs several times more than reading the
bytes. When a column chunk is one plain, uncompressed page, its values are simply the chunk's last bytes.
"""

from io import FileIO
from typing import Any

import numpy as np

from lamina.measures.summary import Array

# Thrift's compact field headers: "the next field, an i32", and "two fields on, a struct".
_NEXT_I32, _DATA_PAGE_HEADER = 0x15, 0x2C
_DATA_PAGE = _PLAIN = 0
# Rows that fill less of their span than this are read one run at a time.
_DENSE = 0.25


def values_offset(file: FileIO, chunk: Any, values: int, itemsize: int) -> int | None:
    """Where the values of a column chunk (its Parquet metadata) start, or None if it has any other layout."""
    if chunk.compression != "UNCOMPRESSED" or chunk.has_dictionary_page or chunk.num_values != values:
        return None
    file.seek(chunk.data_page_offset)
    header = iter(file.read(64))
    fields = []
    for field in range(5):
        if (field == 3 and next(header, None) != _DATA_PAGE_HEADER) or next(header, None) != _NEXT_I32:
            return None
        number = 0
        for place, byte in enumerate(header):
            number |= (byte & 0x7F) << (7 * place)
            if byte < 0x80:
                break
        fields.append(number >> 1)
    kind, _, page_bytes, count, encoding = fields
    if (kind, count, encoding) != (_DATA_PAGE, values, _PLAIN) or page_bytes < values * itemsize:
        return None
    return int(chunk.data_page_offset + chunk.total_compressed_size - values * itemsize)


def read_rows(file: FileIO, offset: int, rows: Array, out: Array) -> None:
    """Fill `out` `[rows, width]` with the ascending `rows` of the matrix that starts at byte `offset`."""
    first, span = int(rows[0]), int(rows[-1] - rows[0]) + 1
    row_bytes = out[0].nbytes
    starts = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist()]
    if len(starts) > 1 and len(rows) >= _DENSE * span:
        whole = np.empty((span, out.shape[1]), out.dtype)
        _fill(file, offset + first * row_bytes, whole)
        out[:] = whole[rows - first]
        return
    for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
        _fill(file, offset + int(rows[start]) * row_bytes, out[start:stop])


def _fill(file: FileIO, offset: int, out: Array) -> None:
    file.seek(offset)
    rest = out.data.cast("B")
    while len(rest):
        if not (count := file.readinto(rest)):
            raise OSError(f"{file.name} ends inside a page")
        rest = rest[count:]
