"""JSON records: hashed in one canonical form, written atomically, and read with their format version checked."""

import hashlib
import json
import os
import uuid
from pathlib import Path
from typing import Any

from lamina.errors import InputError

DAMAGED = (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError)
"""What reading a damaged record raises."""


def digest_of(value: Any) -> str:
    """SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def write_atomically(path: Path, content: bytes) -> None:
    """Readers see the old content or all of the new, also after a crash."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_record(path: Path, record: dict[str, Any], version: int = 1) -> None:
    write_atomically(path, json.dumps({"format": version, **record}, indent=1, ensure_ascii=False).encode())


def read_record(path: Path, version: int = 1) -> dict[str, Any]:
    """The record without its version. One written by a later release is refused, never guessed at."""
    record: dict[str, Any] = json.loads(path.read_bytes())
    check_format(path, record.pop("format"), version)
    return record


def check_format(path: Path, found: int, supported: int) -> None:
    if found > supported:
        raise InputError(f"{path} has format {found}, and this lamina reads up to {supported}; upgrade lamina")
