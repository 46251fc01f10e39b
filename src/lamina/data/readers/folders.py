"""Folders: one subfolder for each class, or a set of data files."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from lamina.data.readers.decoding import read_text
from lamina.data.readers.parquet import read_parquet
from lamina.data.source import Column, SourceRows, Table, column_of
from lamina.errors import InputError, notify
from lamina.registry import INPUTS
from lamina.store.digests import files_under, is_litter, natural_order
from lamina.study.schema.prepare import Reading
from lamina.traits import InputKind, Traits

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test", "t10k": "test"} | dict.fromkeys(
    ("val", "valid", "validation", "dev"), "validation"
)
_LIKE_DATA = r".*\.(csv|tsv|tab|jsonl|ndjson|parquet)(\.gz)?$|-[0-9]+\.(json|txt)"
_NOTES = re.compile(rf"(readme|licen[cs]e|citation|dataset_infos?|_success)\b(?!{_LIKE_DATA})", re.IGNORECASE)
_INDEXES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_TABLES = (".csv", ".tsv", ".tab", ".jsonl", ".ndjson", ".xlsx", ".xlsm")


def open_folder(folder: Path, reading: Reading) -> Table | list[Path]:
    """The table of a folder of classes, or else the data files to read."""
    files = [path for path in files_under(folder) if path.parent != folder or not _NOTES.match(path.name)]
    kind = reading.kind
    for other in (one for one in INPUTS.entries.values() if not one.in_cells and one != kind):
        if 2 * sum(path.suffix.lower() in other.suffixes for path in files) > len(files):
            raise InputError(f"{folder} holds {other.noun}, and the task is {reading.task}; change `task`")
    own = [path for path in files if path.suffix.lower() in kind.suffixes]
    members = [path for path in own if path.parent != folder]
    if shards := [path for path in files if path.suffix.lower() == ".parquet" and path.name.lower() not in _INDEXES]:
        _refuse_displaced(folder, files, shards, reading)
        _tell_unread(folder, files, shards)
        files = shards
    elif own and not kind.in_cells:
        if not (indexes := _indexes(files, reading.traits)):
            return _class_folders(folder, own, files, reading)
        _refuse_unindexed(indexes, own)
        files = indexes
    elif reading.traits.has_row_classes and 2 * len(members) > len(files):
        return _class_folders(folder, members, files, reading)
    elif 2 * len(unread := [path for path in files if plain_suffix(path) in kind.unread]) > len(files):
        raise InputError(f"{unread[0]} is of a kind that is not read; save the {kind.noun} as {kind.usual_format}")
    if not files:
        raise InputError(f"{folder} holds no data; check the path")
    _refuse_several_splits(folder, [path.relative_to(folder).as_posix() for path in files])
    return sorted(files, key=lambda path: [natural_order(part) for part in path.parts])


def refuse_unused(folders: Sequence[Path], rows: SourceRows, kind: InputKind) -> None:
    """Of the folders beside a table, one that gives it no image and could be read by itself was meant to be."""
    unused = {Path(os.path.normpath(folder)) for folder in folders if len(folders) > 1 and _stands_alone(folder, kind)}
    for image in rows.media(np.arange(rows.count)) if rows.media and unused else ():
        if isinstance(image, Path) and not (unused := unused - set(image.parents)):
            return
    if unused:
        raise InputError(
            f"{min(unused)} would be left out: beside a table, a folder only supplies the {kind.noun} that the table "
            "names, and it names none there; list a table for this folder too, or remove it from `files`"
        )


def _stands_alone(folder: Path, kind: InputKind) -> bool:
    inside = [path for path in folder.iterdir() if not is_litter(path.name)]
    has_table = any(path.name.lower() in _INDEXES or path.suffix.lower() == ".parquet" for path in inside)
    return has_table or not any(path.suffix.lower() in kind.suffixes for path in inside)


def _indexes(files: Sequence[Path], task: Traits) -> list[Path]:
    """The files that say what each image is."""
    if named := [path for path in files if path.name.lower() in _INDEXES]:
        return named
    annotations = [path for path in files if path.suffix.lower() == ".json" and task.coco]
    return [path for path in annotations if str(task.coco) in path.name] or annotations


def _class_folders(folder: Path, members: Sequence[Path], files: Sequence[Path], reading: Reading) -> Table:
    content = Column(reading.kind.name, media=lambda rows: (members[row] for row in rows.tolist()))
    if reading.unlabelled_train:
        return Table(str(folder), len(members), [content], lambda row: str(members[row]))
    if not reading.traits.has_row_classes:
        raise InputError(
            f"{folder} holds {reading.kind.noun} but no annotations for {reading.task}; list them under `files` too"
        )
    if loose := next((path for path in members if path.parent == folder), None):
        raise InputError(
            f"{loose} is in no class's folder, so its label is missing; move it into one, or list a file of labels "
            "before this folder under `files`"
        )
    depth = len(folder.parts)
    # macOS stores accents as separate characters.
    labels = [unicodedata.normalize("NFC", path.parts[depth]) for path in members]
    names = sorted(set(labels))
    if all(name.lower() in _SPLITS for name in names) or len(names) == 1 < len({path.parent for path in members}):
        raise InputError(f"{folder} holds {', '.join(names)}, not classes; give the folder that holds the classes")
    _refuse_lost_rows(folder, files, members, reading)
    _tell_unread(folder, files, members)
    if reading.kind.in_cells:
        content = column_of(
            reading.kind.name, [read_text(path, reading.encoding).removesuffix("\n") for path in members]
        )
    classes = sorted(names, key=int) if all(name.isdecimal() for name in names) else names
    index = {name: position for position, name in enumerate(classes)}
    label = column_of("label", [index[name] for name in labels], classes)
    return Table(str(folder), len(members), [content, label], lambda row: str(members[row]))


def _refuse_displaced(folder: Path, files: Sequence[Path], shards: Sequence[Path], reading: Reading) -> None:
    """Images are no rows of their own beside shards that name them."""
    kinds = {*_TABLES, ".txt", ".json"}
    if not reading.kind.in_cells:
        hold_media = any(column.media for column in read_parquet(shards[0], reading.kind).columns)
        kinds = {*_TABLES, ".bin", *(reading.kind.suffixes if hold_media else ())}
    if others := [path for path in files if plain_suffix(path) in kinds and not _NOTES.match(path.name)]:
        raise InputError(
            f"{folder} holds both Parquet ({shards[0].relative_to(folder)}) and other data "
            f"({others[0].relative_to(folder)}); move one kind out, or list the files to read under `files`, as in "
            f"{folder.name}/*.parquet"
        )


def _refuse_unindexed(indexes: Sequence[Path], images: Sequence[Path]) -> None:
    homes: dict[Path, Path] = {}
    for index in (path for path in indexes if path.name.lower() in _INDEXES):
        if homes.setdefault(index.parent, index) != index:
            raise InputError(f"{homes[index.parent]} and {index.name} both describe that folder's files; keep one")
    places = {image.parent: image for image in reversed(images)}
    outside = [image for image in places.values() if homes.keys().isdisjoint(image.parents)]
    # An index that lies apart from all the images points to them.
    if 0 < len(outside) < len(places):
        raise InputError(
            f"{min(outside)} would be left out, since no file like {indexes[0]} describes its folder; add one there, "
            "or list only the folders to read under `files`"
        )


def _refuse_lost_rows(folder: Path, files: Sequence[Path], members: Sequence[Path], reading: Reading) -> None:
    """A file that has a member's name, like its annotation or its raw form, is no row of its own."""
    others = sorted(set(files) - set(members))
    stems = {path.with_suffix("") for path in members} if others else set()
    for path in others:
        if path.parent == folder:
            if plain_suffix(path) in _TABLES and len({member.parts[len(folder.parts)] for member in members}) == 1:
                raise InputError(
                    f"{folder} holds one folder, which would be the only class, and {path.name}; if that has the "
                    "labels, list it before the folder under `files`"
                )
        elif path.with_suffix("") in stems or _NOTES.match(path.name):
            continue
        elif _is_picture(path) == reading.kind.has_pixels:
            cure = f"save it as {reading.kind.usual_format}, or remove it"
            raise InputError(f"{path} is of a kind that is not read, and its class would lack it; {cure}")


def _is_picture(path: Path) -> bool:
    try:
        with Image.open(path):
            return True
    except (OSError, ValueError):
        return any(kind.has_pixels and plain_suffix(path) in kind.unread for kind in INPUTS.entries.values())


def plain_suffix(path: Path) -> str:
    """In lower case, and without `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _tell_unread(folder: Path, files: Sequence[Path], read: Sequence[Path]) -> None:
    if others := sorted(set(files) - set(read)):
        problem = f"files of another kind are not read, such as {others[0]} ({len(others)} in all)"
        notify(f"{folder}: {problem}")


def _refuse_several_splits(folder: Path, names: Sequence[str]) -> None:
    examples: dict[str, str] = {}
    for name in names:
        words = re.findall(r"t10k|[a-z]+", name.lower().replace("data_batch", "train"))
        if split := next((_SPLITS[word] for word in words if word in _SPLITS), None):
            examples.setdefault(split, name)
    if len(examples) > 1:
        raise InputError(
            f"{folder} holds several splits ({', '.join(examples.values())}); give each its own entry under `files`"
        )
