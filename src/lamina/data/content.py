"""What a file of text holds, for the commands that choose a task themselves."""

import contextlib
import itertools
import warnings
from pathlib import Path
from typing import Any, Literal

from lamina.data import cells
from lamina.data.columns import choose_columns
from lamina.data.readers import conll
from lamina.data.readers.decoding import TextFile
from lamina.data.readers.files import read_file
from lamina.data.readers.folders import plain_suffix
from lamina.data.source import Table, plain_name
from lamina.data.tags import WORD_COLUMNS
from lamina.errors import InputError, Notice
from lamina.registry import tasks_with
from lamina.study.schema.prepare import Reading

Content = Literal["tags", "scores", "scored pairs", "graded pairs"]
"""The scores of graded pairs are whole numbers, which could be classes too."""

_ROWS = 20


def content_of(path: Path, **keys: Any) -> Content | None:
    """None for anything else, and for a file with a fault, which is named when it is prepared. `keys` are its own."""
    suffix, reading = plain_suffix(path), Reading(task=tasks_with(label="number")[0], **keys)
    if suffix in conll.SUFFIXES:
        return "tags"
    with contextlib.suppress(InputError), warnings.catch_warnings(action="ignore", category=Notice):
        with contextlib.suppress(InputError):
            if suffix not in (".csv", ".json", ".jsonl") and conll.is_conll(TextFile(path, None)):
                return "tags"
        if isinstance(table := read_file(path, reading, [path], last=True), Table) and table.count:
            return "tags" if _has_tag_lists(table) else _scores(table, reading)
    return None


def _has_tag_lists(table: Table) -> bool:
    """A list of words and another as long, and no label for the whole row."""
    if any(column.values and plain_name(column.name) == "label" for column in table.columns):
        return False
    sizes = {
        plain_name(column.name): [
            len(cell) if isinstance(cell, list) else 0 for cell in itertools.islice(read(), _ROWS)
        ]
        for column in table.columns
        if (read := column.nested)
    }
    pairs = ((sizes[words], sizes[other]) for words, other in itertools.permutations(sizes, 2) if words in WORD_COLUMNS)
    return any(2 * sum(0 < a == b for a, b in zip(*pair, strict=True)) >= len(pair[0]) for pair in pairs)


def _scores(table: Table, reading: Reading) -> Content | None:
    chosen = choose_columns(table, reading)
    label, paired = table.columns[chosen["label"]], "text_pair" in chosen
    if not label.values or label.classes:
        return None
    if not all(score.is_integer() for score in cells.numbers(label.values(), table.place)):
        return "scored pairs" if paired else "scores"
    return "graded pairs" if paired and plain_name(label.name).endswith("score") else None
