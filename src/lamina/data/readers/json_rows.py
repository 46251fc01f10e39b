"""JSON Lines, and JSON that is a list of objects."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lamina.data.source import Place
from lamina.data.table import Column, Table, column_of
from lamina.errors import InputError

_BETWEEN = re.compile(r"[\s,\x1e]*")


def parse_json(path: Path, text: str) -> list[tuple[int, Any]]:
    """Each top-level value, with the line on which it starts."""
    decoder = json.JSONDecoder(strict=False)
    values: list[tuple[int, Any]] = []
    line, counted, end = 1, 0, 0
    while (gap := _BETWEEN.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            where = error.lineno if text[start] == "[" or not values else line
            raise InputError(f"{path}, line {where}: this is not JSON ({error.msg}); mend or remove it") from None
        values.append((line, value))
    return values


def read_json(path: Path, values: Sequence[tuple[int, Any]]) -> Table:
    if len(values) == 1 and (items := _items(values[0][1])) is not None:
        return table_of_objects(path, items, lambda row: f"{path}, item {row + 1}")
    return table_of_objects(path, [value for _, value in values], lambda row: f"{path}, line {values[row][0]}")


def table_of_objects(path: Path, objects: Sequence[Any], place: Place) -> Table:
    for row, found in enumerate(objects):
        if not isinstance(found, Mapping):
            raise InputError(f'{place(row)}: a row must be an object, like {{"text": "...", "label": "..."}}')
    columns = []
    for key in dict.fromkeys(key for found in objects for key in found):
        cells = [found.get(key) for found in objects]
        nested = any(isinstance(cell, list | tuple | dict | bytes) for cell in cells)
        columns.append(Column(str(key), nested=cells.copy) if nested else column_of(str(key), cells))
    return Table(str(path), len(objects), columns, place, path)


def _items(value: Any) -> list[Any] | None:
    """A list, or the only list of objects in a wrapper such as `{"data": [...]}`."""
    if isinstance(value, dict):
        lists = [inner for inner in value.values() if isinstance(inner, list) and inner and isinstance(inner[0], dict)]
        return lists[0] if len(lists) == 1 else None
    return value if isinstance(value, list) else None
