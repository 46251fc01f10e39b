"""Folders: one subfolder for each class, or a set of data files."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from pathlib import Path

from lamina.data.readers.decoding import read_text
from lamina.data.source import Reading
from lamina.data.table import Column, Table, column_of
from lamina.errors import InputError, Notice
from lamina.store.digests import files_under, natural_order
from lamina.study.plan.companions import IMAGE_SUFFIXES

_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test", "t10k": "test"} | dict.fromkeys(
    ("val", "valid", "validation", "dev"), "validation"
)
_LIKE_DATA = r".*\.(csv|tsv|tab|jsonl|ndjson|parquet)(\.gz)?$|-[0-9]+\.(json|txt)"
_NOTES = re.compile(rf"(readme|licen[cs]e|citation|dataset_infos?|_success)\b(?!{_LIKE_DATA})", re.IGNORECASE)
_INDEXES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")


def open_folder(folder: Path, reading: Reading) -> Table | list[Path]:
    """The table of a folder of classes, or else the data files to read."""
    files = [path for path in files_under(folder) if path.parent != folder or not _NOTES.match(path.name)]
    images = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
    if images and not reading.needs_images and 2 * len(images) > len(files):
        raise InputError(f"{folder} holds images, and the task is {reading.task}; change `task`")
    if shards := [path for path in files if path.suffix.lower() == ".parquet" and path.name.lower() not in _INDEXES]:
        _tell_unread(folder, files, shards)
        files = shards
    elif images and reading.needs_images:
        if not (indexes := _indexes(files, reading.task)):
            return _class_folders(folder, images, files, reading)
        files = indexes
    elif reading.task == "text-classification":
        texts = [path for path in files if path.suffix.lower() == ".txt" and path.parent != folder]
        if 2 * len(texts) > len(files):
            return _class_folders(folder, texts, files, reading)
    if not files:
        raise InputError(f"{folder} holds no data; check the path")
    _refuse_several_splits(folder, [path.relative_to(folder).as_posix() for path in files])
    return sorted(files, key=lambda path: [natural_order(part) for part in path.parts])


def _indexes(files: Sequence[Path], task: str) -> list[Path]:
    """The files that say what each image is."""
    if named := [path for path in files if path.name.lower() in _INDEXES]:
        return named
    annotations = [path for path in files if path.suffix.lower() == ".json" and task != "image-classification"]
    kind = "instances" if task == "detection" else "captions"
    return [path for path in annotations if kind in path.name] or annotations


def _class_folders(folder: Path, members: Sequence[Path], files: Sequence[Path], reading: Reading) -> Table:
    if reading.task not in ("image-classification", "text-classification"):
        raise InputError(
            f"{folder} holds images but no annotations for {reading.task}; list their file under `files` too"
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
    _tell_unread(folder, files, members)
    if reading.needs_images:
        content = Column("image", images=lambda rows: (members[row] for row in rows.tolist()))
    else:
        content = column_of("text", [read_text(path, reading.encoding).removesuffix("\n") for path in members])
    classes = sorted(names, key=int) if all(name.isdecimal() for name in names) else names
    index = {name: position for position, name in enumerate(classes)}
    label = column_of("label", [index[name] for name in labels], classes)
    return Table(str(folder), len(members), [content, label], lambda row: str(members[row]))


def _tell_unread(folder: Path, files: Sequence[Path], read: Sequence[Path]) -> None:
    if others := sorted(set(files) - set(read)):
        problem = f"files of another kind are not read, such as {others[0]} ({len(others)} in all)"
        warnings.warn(f"{folder}: {problem}", Notice, 1)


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
