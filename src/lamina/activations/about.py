"""`cache.json`: the task, split, depth and classes that a cache's features and scores belong to."""

from pathlib import Path
from typing import Any

from lamina.store.records import read_record, write_record

FILE_NAME = "cache.json"


def write_about(cache: Path, *, task: str, split: str, depth: int, classes: list[str]) -> None:
    write_record(cache / FILE_NAME, {"task": task, "split": split, "depth": depth, "classes": classes})


def about_cache(cache: Path) -> dict[str, Any]:
    return read_record(cache / FILE_NAME)
