"""Files that a data file cannot be read without. They are pinned with it, so that a change to one is never missed."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from lamina.study.schema.prepare import Reading

_CIFAR_NAMES = ("batches.meta.txt", "fine_label_names.txt", "coarse_label_names.txt")


def companions_of(paths: Sequence[Path], reading: Reading) -> list[Path]:
    """Those that exist and are not among `paths`: IDX labels, CIFAR's class names, and COCO's folder of images."""
    found: list[Path] = []
    has_folder = any(path.is_dir() for path in paths)
    labelled_images = reading.kind.has_pixels and reading.traits.has_row_classes
    for path in paths:
        if labelled_images and path.suffix.lower() == ".bin":
            found += [path.with_name(name) for name in _CIFAR_NAMES]
        elif labelled_images:
            labels = re.sub(r"images([-.])idx3", r"labels\1idx1", path.name)
            if labels != path.name:
                other = labels.removesuffix(".gz") if labels.endswith(".gz") else f"{labels}.gz"
                options = [path.with_name(name) for name in (labels, other)]
                found += [one for one in options if one in paths][:1] or [one for one in options if one.exists()][:1]
        elif reading.traits.coco and path.suffix.lower() == ".json" and not has_folder:
            found += [folder for folder in image_folders(path) if _holds(folder, reading.kind.suffixes)][:1]
    return [path for path in dict.fromkeys(found) if path.exists() and path not in paths]


def places_within(paths: Sequence[Path], reading: Reading) -> list[str]:
    """Where each file lies in each folder among `paths` that holds it. A table's place picks its images."""
    if reading.kind.in_cells:
        return []
    normal = [Path(os.path.normpath(path)) for path in paths]
    folders = {position: path for position, path in enumerate(normal) if path.is_dir()}
    return [
        f"{position} in {holder}: {path.relative_to(folder).as_posix()}"
        for position, path in enumerate(normal)
        for holder, folder in folders.items()
        # At the top of the only folder, a table names the images that it would name from outside.
        if position not in folders and path.is_relative_to(folder) and (len(folders) > 1 or path.parent != folder)
    ]


def image_folders(annotations: Path) -> list[Path]:
    """Where images usually lie, the likeliest first. Those of `annotations/instances_val2017.json` are in `val2017`."""
    part, here = annotations.stem.rpartition("_")[2], annotations.parent
    above = here.parent
    return [above / part, above / "images" / part, here / part, here / "images", here / "data", here, above / "images"]


def _holds(folder: Path, suffixes: Sequence[str]) -> bool:
    return folder.is_dir() and any(path.suffix.lower() in suffixes for path in folder.iterdir())
