"""Telling a full or read-only disk from other faults."""

import errno
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

_FREE = "free some space, perhaps with `lamina clean`, and run again; finished steps are kept"
_ELSEWHERE = "make it writable, or give another --results"
_FAULTS = {
    errno.ENOSPC: f"is full; {_FREE}",
    errno.EDQUOT: f"is full, since your quota is used up; {_FREE}",
    errno.EFBIG: "is full for a file of this size; raise the limit (`ulimit -f`), or give another --results",
    errno.EROFS: f"is read-only; {_ELSEWHERE}",
}
_LEAST_BYTES = 2**18
_LEAD = "the disk with "


def disk_fault(error: BaseException, where: Path) -> str | None:
    """The cause and the cure, if the disk is to blame. Libraries in Rust and C++ pass on only the system's words."""
    for cause in _causes(error):
        named = cause.filename if isinstance(cause, OSError) else None
        place = Path(os.fsdecode(named)) if isinstance(named, str | bytes) else where
        for number, fault in _FAULTS.items():
            if getattr(cause, "errno", None) == number or os.strerror(number) in str(cause):
                return f"{_LEAD}{place} {fault}"
    return None


def is_disk_fault(message: str | None) -> bool:
    return (message or "").startswith(_LEAD)


def nearest_existing(path: Path) -> Path:
    return next(one for one in (path, *path.parents) if one.exists())


def why_unwritable(folder: Path) -> str | None:
    """Tried in the folder itself, or in the one where it would be made."""
    nearest = nearest_existing(folder)
    try:
        with tempfile.TemporaryFile(dir=nearest) as file:
            file.write(bytes(_LEAST_BYTES))
            file.flush()
            os.fsync(file.fileno())
    except PermissionError:
        return f"{nearest} is read-only for you; {_ELSEWHERE}"
    except OSError as error:
        return disk_fault(OSError(error.errno, error.strerror), folder) or str(error)
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__
