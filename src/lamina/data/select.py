"""From a table to the rows that a task needs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lamina.data import cells
from lamina.data.columns import choose_columns, describe, is_label_by_name
from lamina.data.named_files import find_files
from lamina.data.source import SourceRows, Table, plain_name
from lamina.data.spool import Spool
from lamina.data.tags import select_sentences
from lamina.errors import InputError, notify
from lamina.study.schema.prepare import Reading

_SUM = re.compile(r"(grand )?total:?|sum:?|mean:?|average:?", re.IGNORECASE)


def select_rows(table: Table, reading: Reading, pinned: Sequence[Path]) -> SourceRows:
    """`pinned` are the files and folders in the source's digest."""
    task, kind = reading.traits, reading.kind
    if not task.columns:
        raise InputError(f"{table.name} is not COCO JSON, which {task.name} needs; convert it, or check `task`")
    if task.has_tags:
        chosen, rows = select_sentences(table, reading)
        return replace(rows, values={**rows.values, **_groups(table, chosen)})
    chosen = choose_columns(table, reading, pinned)
    if task.embeds and "text_pair" not in chosen:
        raise InputError(
            f"{table.name}: {task.name} needs two texts in each row; set `text` and `text_pair` to their columns"
        )
    if fault := next(filter(None, (table.columns[index].fault for index in chosen.values())), None):
        raise InputError(fault)
    raw = {role: read() for role, index in chosen.items() if (read := table.columns[index].values)}
    if "label" in chosen and (nested := table.columns[chosen["label"]].nested):
        raw["label"] = cells.single_labels(nested(), table.place)
    values: dict[str, Sequence[Any]] = {}
    classes, media = None, None
    if not kind.in_cells:
        held = table.columns[chosen[kind.name]].media
        if not held:
            _check_whole_files(table, raw[kind.name], kind.part_columns)
        media = held or find_files(kind, raw[kind.name], table.path, pinned, table.place)
    if task.label == "number":
        values["label"] = cells.numbers(raw["label"], table.place)
    elif "label" in raw:
        classes = table.columns[chosen["label"]].classes
        values["label"] = cells.class_names(raw["label"], classes, table.place, reading.also_classes)
    texts: dict[str, Sequence[str]] = {
        role: cells.texts(raw[role], table.place) for role in ("text", "text_pair") if role in raw
    }
    if task.predicts_next_token:
        texts["text"] = Spool(text if text.endswith("\n") else f"{text}\n" for text in texts["text"])
    elif texts:
        _check_filled(table, list(texts.values()))
    # A spreadsheet's sum would pass for one more score.
    if task.label == "number" and _SUM.fullmatch(last := "".join(column[-1].strip() for column in texts.values())):
        raise InputError(f"{table.place(table.count - 1)}: '{last}' looks like a sum of the rows above; remove the row")
    values |= _groups(table, chosen)
    columns = {role: describe(table, index) for role, index in chosen.items()}
    guessed = "label" in chosen and reading.label is None and not is_label_by_name(table, chosen["label"], task)
    return SourceRows(table.count, table.place, {**values, **texts}, classes, media, columns, guessed)


def _groups(table: Table, chosen: Mapping[str, int]) -> dict[str, Sequence[str]]:
    if "group" not in chosen or not (read := table.columns[chosen["group"]].values):
        return {}
    if "" in (groups := Spool(map(cells.one_spelling, read()))):
        raise InputError(f"{table.place(groups.index(''))}: the group is missing; fill it in, or remove the row")
    return {"group": groups}


def _check_whole_files(table: Table, files: Sequence[Any], marks: tuple[str, ...]) -> None:
    """Where each row has a file of its own, such a column only says where that was cut from."""
    for column in table.columns:
        if column.values and plain_name(column.name).startswith(marks):
            starts: dict[str, str] = {}
            for row, (file, start) in enumerate(zip(map(str, files), map(str, column.values()), strict=True)):
                if starts.setdefault(file, start) != start:
                    raise InputError(
                        f"{table.place(row)}: an earlier row has '{file}' with another '{column.name}', and only whole "
                        "files are read; save each part as a file of its own"
                    )


def _check_filled(table: Table, columns: list[Sequence[str]]) -> None:
    halves, first = 0, 0
    for row, texts in enumerate(zip(*columns, strict=True)):
        if not all(map(str.strip, texts)):
            if not any(map(str.strip, texts)):
                raise InputError(f"{table.place(row)}: the text is missing; fill it in, or remove the row")
            halves, first = halves + 1, first if halves else row
    if halves:
        notify(f"{table.place(first)}: one text of the pair is empty ({halves} such rows)")
