"""Finding what is damaged in the store, and what no study uses."""

import contextlib
import json
import shutil
from collections.abc import Collection, Iterator
from dataclasses import asdict, replace
from pathlib import Path

from filelock import Timeout

from lamina.errors import InputError
from lamina.store.digests import hash_file
from lamina.store.layout import Results, StepFolder
from lamina.store.manifest import read_manifest
from lamina.store.records import read_record, write_record

_CLAIM = ".steps.json"


def claim(results: Results, study: str, keys: Collection[str], *, add: bool) -> None:
    """Record the steps that a study uses, in its own folder. Deleting that folder gives them up."""
    path = results.study(study) / _CLAIM
    write_record(path, {"steps": sorted({*keys, *(_claimed(path) if add and path.exists() else ())})})


def claims(results: Results) -> dict[str, set[str]]:
    """Each study that has a folder, with the steps that it used when it was last run."""
    return {path.parent.name: _claimed(path) for path in sorted(results.root.glob(f"*/{_CLAIM}"))}


def _claimed(path: Path) -> set[str]:
    try:
        return set(read_record(path)["steps"])
    except (json.JSONDecodeError, KeyError):
        raise InputError(f"{path} is damaged; delete it, and run that study again") from None


def stored_steps(results: Results) -> list[str]:
    return sorted(f"{spec.parents[1].name}/{spec.parent.name}" for spec in results.store.glob("*/*/spec.json"))


def size_of(path: Path) -> int:
    return sum(file.lstat().st_size for file in path.rglob("*") if not file.is_dir())


def verify(folder: StepFolder) -> str | None:
    """The name of an output whose content has changed. The step is then marked, so that the next run redoes it."""
    with _if_idle(folder) as idle:
        manifest = read_manifest(folder) if idle else None
        if manifest is None or manifest.dropped:
            return None
        for name, output in manifest.outputs.items():
            path = folder.path / name
            if path.is_file() and path.stat().st_size == output["bytes"] and hash_file(path) != output["sha256"]:
                write_record(folder.manifest, asdict(replace(manifest, damaged=name)))
                return name
    return None


def delete(folder: StepFolder) -> bool:
    """False if a job is at work on the step."""
    with _if_idle(folder) as idle:
        if idle:
            folder.manifest.unlink(missing_ok=True)
            # The lock's own file may have to outlive this on a network file system.
            shutil.rmtree(folder.path, ignore_errors=True)
        return idle


def drop_outputs(folder: StepFolder) -> bool:
    """Delete the outputs and keep the manifest, so that what was built on them stays done."""
    with _if_idle(folder) as idle:
        if idle and (manifest := read_manifest(folder)):
            write_record(folder.manifest, asdict(replace(manifest, dropped=True)))
            for name in manifest.outputs:
                (folder.path / name).unlink(missing_ok=True)
        return idle


@contextlib.contextmanager
def _if_idle(folder: StepFolder) -> Iterator[bool]:
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(folder.lock().acquire(blocking=False))
        except Timeout:
            yield False
        else:
            yield True
