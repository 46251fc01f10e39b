"""Finding what is damaged in the store, and what no study uses."""

import contextlib
import shutil
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import Timeout

from lamina.errors import InputError
from lamina.store.digests import hash_file
from lamina.store.layout import Results, StepFolder
from lamina.store.manifest import read_manifest, write_manifest
from lamina.store.records import DAMAGED, read_record, write_record

_CLAIM = ".steps.json"


def claim(results: Results, study: str, file: str, keys: Collection[str], *, add: bool) -> str | None:
    """Record the steps that a study uses, in its own folder. Deleting that folder gives them up.

    Returns the file that last ran under this name, if that is another one and still exists. Its steps stay claimed.
    """
    path = results.study(study) / _CLAIM
    old = _read(path) if path.exists() else {"files": {}}
    others = {name: steps for name, steps in old["files"].items() if name != file and Path(name).exists()}
    gone = [key for name, steps in old["files"].items() if name not in others for key in steps]
    write_record(path, {"files": others | {file: sorted({*keys, *(gone if add else ())})}})
    last = next(reversed(old["files"]), None)
    return last if last in others else None


def claims(results: Results) -> dict[str, set[str]]:
    """Each study that has a folder, with the steps that it used when it was last run."""
    return {
        path.parent.name: {key for steps in _read(path)["files"].values() for key in steps}
        for path in sorted(results.root.glob(f"*/{_CLAIM}"))
    }


def _read(path: Path) -> dict[str, Any]:
    try:
        return read_record(path)
    except DAMAGED:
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
                write_manifest(folder, replace(manifest, damaged=name))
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


def drop_cache(folder: StepFolder) -> bool:
    """Delete a cache's large files and keep its manifest, so that what was built on them stays done."""
    with _if_idle(folder) as idle:
        if idle and (manifest := read_manifest(folder)):
            write_manifest(folder, replace(manifest, dropped=True))
            for name in ("features.parquet", "features-also.parquet", "scores.parquet"):
                (folder.path / name).unlink(missing_ok=True)
        return idle


@contextlib.contextmanager
def _if_idle(folder: StepFolder) -> Iterator[bool]:
    with contextlib.ExitStack() as held:
        lock = folder.lock()
        with contextlib.suppress(Timeout):
            held.enter_context(lock.acquire(blocking=False))
        yield lock.is_locked
