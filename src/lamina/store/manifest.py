"""The manifest, which alone says that a step is done, and the swap that puts a new result in place."""

import os
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypedDict

from lamina.store.digests import hash_file
from lamina.store.layout import StepFolder
from lamina.store.records import DAMAGED, digest_of, read_record, write_record


class Output(TypedDict):
    bytes: int
    sha256: str


@dataclass(frozen=True)
class Manifest:
    revision: int
    code: str
    """The fingerprint of the packages that ran."""
    inputs: dict[str, str]
    """The digest that each input step had when it was read."""
    outputs: dict[str, Output]
    attempt: str
    """The attempt in the journal that made this result."""
    launch: str
    notices: list[str]
    environment: dict[str, Any]
    refresh: str | None = None
    """The request to redo it that this result answers."""
    damaged: str | None = None
    """An output that failed its checksum."""
    repairs: int = 0
    """How often it was redone for that reason."""
    dropped: bool = False
    """The outputs were deleted on purpose, to free space."""
    known_as: str | None = None
    """The digest of a step that later ones know by its outputs alone. Format 2."""

    @property
    def digest(self) -> str:
        """Covers the inputs too, so that a redo reaches all that was built on it, however far downstream.

        A repair changes it even if the bytes come out the same, because later steps may have read the damaged ones.
        """
        return self.known_as or digest_of([self.inputs, self.outputs, *([self.repairs] if self.repairs else [])])


def read_manifest(folder: StepFolder) -> Manifest | None:
    """None if the step has no result, or its manifest is damaged."""
    try:
        return Manifest(**read_record(folder.manifest, version=2))
    except (FileNotFoundError, *DAMAGED):
        return None


def write_manifest(folder: StepFolder, manifest: Manifest) -> None:
    """In the earliest format that holds it."""
    record = {key: value for key, value in asdict(manifest).items() if key != "known_as" or value}
    write_record(folder.manifest, record, version=2 if manifest.known_as else 1)


def describe_outputs(staging: Path) -> dict[str, Output]:
    """Flush every file to disk and record its size and digest."""
    outputs: dict[str, Output] = {}
    for path in sorted(staging.rglob("*")):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())
            outputs[path.relative_to(staging).as_posix()] = {"bytes": path.stat().st_size, "sha256": hash_file(path)}
    return outputs


def damaged_output(folder: StepFolder, manifest: Manifest) -> str | None:
    """The name of an output that is missing, has the wrong size, or was found to fail its checksum."""
    for name, output in manifest.outputs.items():
        path = folder.path / name
        if not path.is_file() or path.stat().st_size != output["bytes"]:
            return name
    return manifest.damaged


def start_build(folder: StepFolder) -> Path:
    """An empty folder to write outputs in. The caller holds the step's lock."""
    shutil.rmtree(folder.staging, ignore_errors=True)
    folder.staging.mkdir(parents=True)
    return folder.staging


def stage_manifest(folder: StepFolder, manifest: Manifest) -> None:
    """From here on the build is complete, and whoever next holds the lock puts it in place."""
    write_manifest(StepFolder(folder.staging), manifest)


def finish_swap(folder: StepFolder) -> None:
    """Move a complete build into place, the manifest last. If this is cut short, calling it again completes it."""
    staged = StepFolder(folder.staging)
    new = read_manifest(staged)
    if new is None:
        return
    old = read_manifest(folder)
    folder.manifest.unlink(missing_ok=True)
    for name in old.outputs.keys() - new.outputs.keys() if old else ():
        (folder.path / name).unlink(missing_ok=True)
    for name in new.outputs:
        if (staged.path / name).exists():
            (folder.path / name).parent.mkdir(parents=True, exist_ok=True)
            (staged.path / name).replace(folder.path / name)
    staged.manifest.replace(folder.manifest)
    folder.checkpoint.unlink(missing_ok=True)
    shutil.rmtree(staged.path)
