"""Copies of a stored report in the study's own folder."""

import json
from pathlib import Path

from lamina.store.digests import hash_file
from lamina.store.layout import StepFolder
from lamina.store.manifest import Manifest
from lamina.store.records import read_record, write_atomically, write_record

_LISTING = ".published.json"


def is_published(manifest: Manifest, target: Path) -> bool:
    return _listed(target) == manifest.outputs.keys() and all(
        (target / name).is_file() and hash_file(target / name) == output["sha256"]
        for name, output in manifest.outputs.items()
    )


def publish(folder: StepFolder, manifest: Manifest, target: Path) -> None:
    """Replace what was published before. Files that the user put in the folder stay."""
    earlier = _listed(target)
    write_record(target / _LISTING, {"files": sorted(earlier | manifest.outputs.keys())})
    for name in earlier - manifest.outputs.keys():
        (target / name).unlink(missing_ok=True)
    for name in manifest.outputs:
        write_atomically(target / name, (folder.path / name).read_bytes())
    write_record(target / _LISTING, {"files": sorted(manifest.outputs)})


def _listed(target: Path) -> set[str]:
    try:
        return set(read_record(target / _LISTING)["files"])
    except (FileNotFoundError, json.JSONDecodeError):
        return set()
