"""Keeping what an earlier release stored."""

from collections.abc import Sequence
from typing import Any

from lamina.store.layout import Results
from lamina.store.records import digest_of, read_record, write_record

LARGE_FOLDER = 10_000
_TABLES = (".csv", ".tsv", ".tab", ".json", ".jsonl", ".ndjson", ".parquet")
_LAST_REVISION_BY_SIZE = 2


class FolderNames:
    """Up to revision 2 of `prepare`, a large folder went by its files' names and sizes, and only its tables' content.

    Where the store has such steps, that digest stays the name of the content that the folder has at the first run
    since. That run prepares it again, and the trainings on it are kept if the rows come out the same.
    """

    def __init__(self, results: Results) -> None:
        self._store = results.store
        self._new: dict[str, str] = {}

    def name_of(self, content: str, sources: Sequence[Any]) -> str:
        """`sources` holds a list of files for each folder."""
        if not any(isinstance(one, list) and len(one) > LARGE_FOLDER for one in sources):
            return content
        old = digest_of([_by_size(one) if isinstance(one, list) else one for one in sources])
        if (record := self._store / "folders" / f"{old}.json").exists():
            return old if read_record(record)["content"] == content else content
        specs = (spec for spec in self._store.glob("prepare/*/spec.json") if old.encode() in spec.read_bytes())
        manifests = (spec.with_name("manifest.json") for spec in specs)
        revisions = [read_record(path)["revision"] for path in manifests if path.exists()]
        if not revisions or max(revisions) > _LAST_REVISION_BY_SIZE:
            return content
        # Two folders can agree in names and sizes, as clean and noisy copies of bitmaps do.
        return old if self._new.setdefault(old, content) == content else content

    def save(self) -> None:
        for old, content in self._new.items():
            write_record(self._store / "folders" / f"{old}.json", {"content": content})


def _by_size(files: Sequence[tuple[str, int, str]]) -> list[tuple[str, str | int]]:
    large = len(files) > LARGE_FOLDER
    return [
        (name, size if large and not name.lower().removesuffix(".gz").endswith(_TABLES) else sha256)
        for name, size, sha256 in files
    ]
