"""Keeping lamina's files out of what Snakemake remembers, so that none of it can block or rerun a step."""

import contextlib
import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from snakemake.io import get_flag_value

from lamina.launch.flow import Flow
from lamina.store.journal import JournalReader

OURS = "lamina"
"""A flag on the output of each of lamina's rules. It holds the launch, and the kind of step or `PUBLISHED`."""
PUBLISHED = "published file"

_MARKER = re.compile(r"^(.*\.lamina/launches/[^/\n]+)/done/", flags=re.MULTILINE)


def answer_from_the_store(persistence: Any, flow_of: Callable[[str], Flow], *, with_times: bool) -> None:
    """Snakemake records nothing of lamina's jobs, so none is ever incomplete, or rerun for its code or parameters.

    What `--summary` and `--report` ask about them comes from the journals.
    """
    from snakemake.persistence import RECORD_FORMAT_VERSION, MetadataRecord

    started, finished, metadata = persistence.started, persistence.finished, persistence.metadata

    def is_ours(job: Any) -> bool:
        return any(get_flag_value(file, OURS) for file in job.output)

    async def finish(job: Any) -> None:
        if not is_ours(job):
            await finished(job)

    @functools.cache
    def record(file: Any) -> Any:
        launch, kind = get_flag_value(file, OURS)
        frozen, key = flow_of(launch).launch.frozen, f"{kind}/{Path(file).name}"
        start = end = Path(file).stat().st_mtime
        folder = frozen.results.step(key) if key in frozen.plan.steps else None
        for attempt in JournalReader(folder.journal).attempts() if folder and with_times else ():
            if attempt.outcome == "finished" and attempt.ended:
                start, end = attempt.started, attempt.ended
        return MetadataRecord(
            rule=file.rule.name,
            log=[str(folder.log)] if folder else None,
            job_hash=hash(str(file)),
            starttime=start,
            endtime=end,
            record_format_version=RECORD_FORMAT_VERSION,
        )

    def describe(file: Any) -> Any:
        if not get_flag_value(file, OURS):
            return metadata(file)
        return record(file) if Path(file).exists() else None

    persistence.started = lambda job, *given, **named: None if is_ours(job) else started(job, *given, **named)
    persistence.finished, persistence.metadata = finish, describe


def sign_of_life(folder: Path) -> FileLock:
    """Held by the Snakemake that runs this launch. The system frees it when that process dies."""
    return FileLock(folder / ".running")


def unlock_after_kills(persistence: Any) -> None:
    """Free what a dead launch had locked. Only a user's own job that was under way stays locked, as it always does."""
    for lock in (persistence.path / "locks").glob("*.lock"):
        with contextlib.suppress(FileNotFoundError):  # Another Snakemake has just ended.
            text = lock.read_text()
            if (folders := set(_MARKER.findall(text))) and not any(_is_alive(Path(folder)) for folder in folders):
                under_way = persistence._filter_incomplete_keys(text.splitlines()) if ".output." in lock.name else ()
                lock.write_text("".join(f"{file}\n" for file in under_way))


def _is_alive(folder: Path) -> bool:
    try:
        with sign_of_life(folder).acquire(blocking=False) if folder.is_dir() else contextlib.nullcontext():
            return False
    except Timeout:
        return True
