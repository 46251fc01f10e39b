"""Copies of a stored report in the study's own folder."""

from pathlib import Path

from lamina.store.digests import hash_file
from lamina.store.layout import StepFolder
from lamina.store.manifest import Manifest, Output
from lamina.store.records import DAMAGED, read_record, write_atomically, write_record

CAPTIONS = "figures/captions.json"
_LISTING = ".published.json"


def is_published(manifest: Manifest, target: Path) -> bool:
    return published_files(target) == manifest.outputs.keys() and all(
        _holds(target / name, output) for name, output in manifest.outputs.items()
    )


def publish(folder: StepFolder, manifest: Manifest, target: Path) -> None:
    """Replace what differs, so that a file's time changes only with its content. The user's own files stay."""
    earlier = published_files(target)
    write_record(target / _LISTING, {"files": sorted(earlier | manifest.outputs.keys())})
    for name in earlier - manifest.outputs.keys():
        (target / name).unlink(missing_ok=True)
    for name, output in manifest.outputs.items():
        if not _holds(target / name, output):
            write_atomically(target / name, (folder.path / name).read_bytes())
    write_record(target / _LISTING, {"files": sorted(manifest.outputs)})


def published_files(target: Path) -> set[str]:
    try:
        return set(read_record(target / _LISTING)["files"])
    except (FileNotFoundError, *DAMAGED):
        return set()


def _holds(path: Path, output: Output) -> bool:
    return path.is_file() and hash_file(path) == output["sha256"]
