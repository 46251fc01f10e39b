"""JSON Lines, and JSON that is a list of objects."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from lamina.data.readers.decoding import LONGEST_ROW, TextFile, too_long
from lamina.data.source import MOST_COLUMNS, Column, Place, Table
from lamina.data.spool import Spool, in_chunks
from lamina.errors import InputError

LONGEST_WRAPPER, LONGEST_COCO = 200_000_000, 1_000_000_000
"""The most characters of a `.json` file that is one object, and so is read at once."""

_BETWEEN = re.compile(r"[\s,\x1e]*")
_LONGEST_TOKEN = 16

Value = tuple[int | None, int, Any]
"""The line on which a value starts, or None for an item of a list; its length; and the value."""


def parse_json(file: TextFile, longest: int) -> Iterator[Value]:
    """Each top-level value, or each item if the file is a list. The first value may have `longest` characters."""
    decoder, blocks = json.JSONDecoder(strict=False), file.blocks()
    text, position, line = "", 0, 1
    listed, lists, first = False, file.start().startswith("["), True

    def read_more(most: int) -> bool:
        """Doubles what is in hand, so that a long value is parsed only a few times."""
        nonlocal text, position
        parts, size = [text[position:]], 0
        if len(parts[0]) > most:
            raise too_long(f"{file.path}, line {line}", "JSON value", most, "write one shorter row on each line")
        while size <= min(len(parts[0]), most - len(parts[0])) and (block := next(blocks, None)) is not None:
            parts.append(block)
            size += len(block)
        if size:
            text, position = "".join(parts), 0
        return bool(size)

    while True:
        start = gap.end() if (gap := _BETWEEN.match(text, position)) else position
        line, position = line + text.count("\n", position, start), start
        if start == len(text):
            if read_more(LONGEST_ROW):
                continue
            if listed:
                raise InputError(f"{file.path}, line {line}: this is not JSON (the list is not closed); mend it")
            return
        if lists and text[start] == "[]"[listed]:
            listed, first, position = not listed, False, start + 1
            continue
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            cut_off = error.msg.startswith("Unterminated") or error.pos > len(text) - _LONGEST_TOKEN
            if cut_off and read_more(longest if first else LONGEST_ROW):
                continue
            line += text.count("\n", start, error.pos) if listed or first else 0
            raise InputError(f"{file.path}, line {line}: this is not JSON ({error.msg}); mend or remove it") from None
        except (RecursionError, ValueError):
            raise InputError(f"{file.path}, line {line}: this JSON is too deep, or has too long a number") from None
        yield None if listed else line, end - start, value
        line, position, first = line + text.count("\n", start, end), end, False


def read_json(path: Path, values: Iterator[Value]) -> Table:
    head = list(itertools.islice(values, 2))
    if len(head) == 1 and head[0][0] and (items := _wrapped(head[0][2])):
        head = [(None, head[0][1] // len(items), item) for item in items]
    lines = Spool[int | None]()

    def chunks() -> Iterator[list[Any]]:
        for chunk in in_chunks(itertools.chain(head, values), lambda value: value[1] + 300):
            lines.add_chunk([line for line, _, _ in chunk])
            yield [value for _, _, value in chunk]

    def place(row: int) -> str:
        return f"{path}, line {lines[row]}" if lines[row] else f"{path}, item {row + 1}"

    return table_of_objects(path, chunks(), place)


def table_of_objects(path: Path, chunks: Iterable[list[Any]], place: Place) -> Table:
    count, columns, nested = 0, dict[Any, Spool[Any]](), set()
    for chunk in chunks:
        for row, found in enumerate(chunk, count):
            if not isinstance(found, Mapping):
                raise InputError(f'{place(row)}: a row must be an object, like {{"text": "...", "label": "..."}}')
        for key in dict.fromkeys(itertools.chain(columns, *chunk)):
            if key not in columns:
                if len(columns) == MOST_COLUMNS:
                    raise InputError(f"{path} is over the limit of {MOST_COLUMNS:,} keys; give each row the same few")
                columns[key] = Spool(itertools.repeat(None, count))
            cells = [found.get(key) for found in chunk]
            if any(issubclass(kind, list | tuple | dict | bytes) for kind in set(map(type, cells))):
                nested.add(key)
            columns[key].add_chunk(cells)
        count += len(chunk)

    def column(key: Any, cells: Spool[Any]) -> Column:
        return Column(str(key), nested=lambda: cells) if key in nested else Column(str(key), lambda: cells)

    return Table(str(path), count, list(itertools.starmap(column, columns.items())), place, path)


def _wrapped(value: Any) -> list[Any] | None:
    """The only list of objects in a wrapper such as `{"data": [...]}`."""
    inner = value.values() if isinstance(value, dict) else ()
    lists = [one for one in inner if isinstance(one, list) and one and isinstance(one[0], dict)]
    return lists[0] if len(lists) == 1 else None
