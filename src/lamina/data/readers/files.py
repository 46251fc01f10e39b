"""Reading the paths under `files`: which reader each one goes to."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from lamina.data.readers.cifar import read_cifar
from lamina.data.readers.coco import is_coco, read_coco
from lamina.data.readers.conll import has_a_word_a_line, read_conll
from lamina.data.readers.decoding import LONGEST_ROW, TextFile, read_bytes
from lamina.data.readers.delimited import read_delimited
from lamina.data.readers.folders import open_folder, plain_suffix, refuse_unused
from lamina.data.readers.idx import is_idx, read_idx
from lamina.data.readers.json_rows import LONGEST_COCO, LONGEST_WRAPPER, parse_json, read_json
from lamina.data.readers.parquet import read_parquet
from lamina.data.readers.plain import read_bare_lines, read_labelled_lines, read_running_text
from lamina.data.readers.plugin import read_with
from lamina.data.readers.records import find_delimiter
from lamina.data.readers.workbook import read_workbook
from lamina.data.select import select_rows
from lamina.data.source import SourceRows, Table, concatenate
from lamina.errors import InputError
from lamina.registry import INPUTS, READERS, tasks_with
from lamina.study.schema.prepare import Reading

_DELIMITED, _JSON = (".csv", ".tsv", ".tab"), (".json", ".jsonl", ".ndjson")
_WORKBOOKS = (".xlsx", ".xlsm")

Part = Table | SourceRows
"""A format without columns to choose from gives its rows at once."""


def read_files(paths: Sequence[Path], reading: Reading) -> SourceRows:
    if reading.reader:
        reader = READERS.load(reading.reader)
        return join_parts((read_with(reader, path) for path in paths), reading, paths, str(paths[0]))
    rows = join_parts(_parts(paths, reading), reading, paths, str(paths[0]))
    if _is_indexed(paths, reading):
        refuse_unused([path for path in paths if path.is_dir()], rows, reading.kind)
    return rows


def join_parts(parts: Iterable[Part], reading: Reading, pinned: Sequence[Path], name: str) -> SourceRows:
    rows = [select_rows(part, reading, pinned) if isinstance(part, Table) else part for part in parts if part.count]
    if not rows:
        raise InputError(f"{name} has no rows; check the path")
    return concatenate(rows)


def _parts(paths: Sequence[Path], reading: Reading) -> Iterator[Part]:
    indexed = _is_indexed(paths, reading)
    files: list[Path] = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
        elif not indexed:
            opened = open_folder(path, reading)
            if isinstance(opened, Table):
                yield opened
            else:
                files += opened
    if any(path.suffix.lower() == ".bin" for path in files):
        yield from _for_images(read_cifar(files), reading)
        return
    idx = [path for path in files if is_idx(read_bytes(path, 4))]
    yield from _for_images(read_idx(idx), reading)
    others = [path for path in files if path not in idx]
    for position, path in enumerate(others, 1):
        yield read_file(path, reading, paths, last=position == len(others))


def _is_indexed(paths: Sequence[Path], reading: Reading) -> bool:
    """Beside a file that names its inputs, a folder only holds them."""
    in_folders = not reading.kind.in_cells and any(map(Path.is_dir, paths))
    return in_folders and any(_names_files(path, reading) for path in paths if path.is_file())


def _names_files(path: Path, reading: Reading) -> bool:
    if plain_suffix(path) == ".parquet":
        return not any(column.media for column in read_parquet(path, reading.kind).columns)
    return plain_suffix(path) in (*_DELIMITED, *_JSON, *_WORKBOOKS, ".txt")


def _for_images(tables: list[Table], reading: Reading) -> list[Table]:
    if tables and not (reading.kind.has_pixels and reading.traits.has_row_classes):
        raise InputError(f"{tables[0].name} holds labelled images, and the task is {reading.task}; change `task`")
    return tables


def read_file(path: Path, reading: Reading, pinned: Sequence[Path], *, last: bool) -> Part:
    suffix = plain_suffix(path)
    if suffix == ".parquet" or read_bytes(path, 5) == b"PAR1\x15":
        return read_parquet(path, reading.kind, pinned)
    if one := next((kind for kind in INPUTS.entries.values() if suffix in kind.suffixes and not kind.in_cells), None):
        raise InputError(
            f"{path} is one {one.name} file, without a label; give the folder that holds the classes' folders"
        )
    if suffix in _WORKBOOKS and read_bytes(path, 2) == b"PK":
        return read_workbook(path, reading)
    file = TextFile(path, reading.encoding)
    in_lines = reading.traits.has_tags and suffix not in (".csv", *_JSON) and not file.start().startswith('{"')
    if in_lines and (suffix not in _DELIMITED or has_a_word_a_line(file)):
        return read_conll(file, reading.header)
    if suffix in _DELIMITED:
        return read_delimited(file, reading)
    if suffix not in _JSON and reading.traits.predicts_next_token:
        if reading.given:
            raise InputError(f"{path} is plain text, which has no columns; remove `{next(iter(reading.given))}`")
        return read_running_text(file, last=last)
    if suffix in _JSON or file.start().startswith('{"'):
        whole = LONGEST_COCO if reading.traits.coco else LONGEST_WRAPPER
        values = parse_json(file, whole if suffix == ".json" else LONGEST_ROW)
        head = list(itertools.islice(values, 2))
        if len(head) == 1 and is_coco(head[0][2]):
            return read_coco(path, head[0][2], reading, pinned)
        return read_json(path, itertools.chain(head, values))
    if table := read_labelled_lines(file, reading):
        return table
    if find_delimiter(file)[1] > 0.7 or not file.start():
        return read_delimited(file, reading)
    if reading.unlabelled_train:
        return read_bare_lines(file)
    running, labelled = tasks_with(predicts_next_token=True), tasks_with(has_row_classes=True, inputs=("text",))
    raise InputError(
        f"{path} is plain text without labels, and the task is {reading.task}; set `task: {running[0]}`, or "
        f"`task: {labelled[0]}` and `label: 0` if each line's first word is its label"
    )
