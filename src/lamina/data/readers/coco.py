"""COCO JSON: instances for detection, and captions for image-text. A row is an image."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lamina.data.cells import one_spelling, texts
from lamina.data.named_files import find_files
from lamina.data.readers.parquet import distinct_names
from lamina.data.source import SourceRows
from lamina.errors import InputError
from lamina.registry import tasks_with
from lamina.study.schema.prepare import Reading


def is_coco(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(value.get(key), list) for key in ("images", "annotations"))


def read_coco(path: Path, coco: dict[str, Any], reading: Reading, pinned: Sequence[Path]) -> SourceRows:
    captions = any(isinstance(one, dict) and "caption" in one for one in coco["annotations"][:1])
    sort, holds = ("captions", "captions") if captions else ("instances", "boxes")
    if reading.traits.coco != sort:
        task = tasks_with(coco=sort)[0]
        raise InputError(
            f"{path} holds COCO {holds}, and the task is {reading.task}; set `task: {task}`, or change the file"
        )
    if unfit := [role for role in reading.given if role != "group"]:
        raise InputError(f"{path} is COCO JSON, which has no columns to choose from; remove `{unfit[0]}`")
    ids, names = _fields(path, coco["images"], "images", "id", "file_name")

    def place(row: int) -> str:
        return f"{path}, image {ids[row]} ({names[row]})"

    owned: dict[Any, list[dict[str, Any]]] = {image: [] for image in ids}
    if len(owned) < len(ids):
        row = next(row for row, image in enumerate(ids) if ids.index(image) < row)
        raise InputError(f"{place(row)}: another image has this id; give each its own")
    needed = ("caption",) if captions else ("bbox", "category_id")
    owners = _fields(path, coco["annotations"], "annotations", "image_id", *needed)[0]
    for number, (image, annotation) in enumerate(zip(owners, coco["annotations"], strict=True), 1):
        if image not in owned:
            raise InputError(f"{path}, item {number} of `annotations`: no image has the id {image!r}; add or remove it")
        owned[image].append(annotation)

    values: dict[str, Sequence[Any]] = {}
    classes = None
    if captions:
        values["text"] = texts([found[0]["caption"] if found else None for found in owned.values()], place)
        if blank := [row for row, text in enumerate(values["text"]) if not text.strip()]:
            raise InputError(f"{place(blank[0])}: the caption is missing; add one, or remove the image")
    else:
        listed = _fields(path, coco.get("categories") or [], "categories", "id", "name")
        categories = dict(sorted(zip(*listed, strict=True)))
        if not (classes := distinct_names([str(name) for name in categories.values()])):
            raise InputError(f"{path} has no `categories`; list each class's id and name there")
        by_id = dict(zip(categories, classes, strict=True))
        values["objects"] = [
            [_object(one, by_id, place(row)) for one in found] for row, found in enumerate(owned.values())
        ]
        sizes = [(image.get("height"), image.get("width")) for image in coco["images"]]
        values["size"] = [size if all(size) else None for size in sizes]
    if reading.group is not None:
        [groups] = _fields(path, coco["images"], "images", str(reading.group))
        values["group"] = list(map(one_spelling, groups))
    columns = {"text": "'caption'"} if captions else {}
    return SourceRows(len(ids), place, values, classes, find_files(reading.kind, names, path, pinned, place), columns)


def _fields(path: Path, items: Sequence[Any], section: str, *keys: str) -> list[list[Any]]:
    for number, item in enumerate(items, 1):
        for key in keys:
            if not isinstance(item, dict) or item.get(key) is None:
                raise InputError(
                    f"{path}, item {number} of `{section}`: `{key}` is missing; add it, or remove the item"
                )
    return [[item[key] for item in items] for key in keys]


def _object(annotation: dict[str, Any], classes: dict[Any, str], where: str) -> dict[str, Any]:
    category = annotation["category_id"]
    if category not in classes:
        raise InputError(
            f"{where}: an object has the category {category!r}, which is not in `categories`; add it there"
        )
    try:
        left, top, width, height = map(float, annotation["bbox"])
        area = float(annotation.get("area") or width * height)
        crowd = int(annotation.get("iscrowd") or 0)
        usable = math.isfinite(left + top + width + height + area) and min(width, height) >= 0
    except (TypeError, ValueError):
        usable = False
    if not usable:
        raise InputError(f"{where}: the box {annotation['bbox']!r} is not [left, top, width, height]; correct it")
    return {"bbox": [left, top, width, height], "label": classes[category], "area": area, "iscrowd": crowd}
