"""Pinning what a study names to its content."""

import glob
from collections.abc import Callable, Sequence
from pathlib import Path

from lamina.errors import InputError
from lamina.store.digests import Digests, is_litter, natural_order
from lamina.store.layout import Results
from lamina.store.records import digest_of
from lamina.study.document import Document, KeyPath


class Sources:
    """Turns paths into digests, which go into ids, and keeps the way back, which does not."""

    def __init__(self, results: Results, *, provisional: bool) -> None:
        self.results = results
        self.digests = Digests(results)
        self.locations: dict[str, list[list[str]]] = {}
        self._found: dict[object, list[Path]] = {}
        self.hub_models: dict[str, str] = {}
        self.notices: list[str] = []
        self.provisional = provisional
        self._pinned: dict[object, str] = {}

    def pin_files(self, document: Document, where: KeyPath, patterns: Sequence[str]) -> str:
        """The digest of the paths, globs or folders at `where`, in order. A job gets them back with `Job.locate`."""
        bases = document.bases(where)
        key = (*bases, *patterns)
        if key not in self._pinned:
            try:
                paths = [path for pattern in patterns for path in find_paths(pattern, bases)]
                self._pinned[key] = self.digests.of(paths)
                self.locations.setdefault(self._pinned[key], []).append([str(path) for path in paths])
                self._found[key] = paths
            except OSError as error:
                problem = f"{error.filename}: {error.strerror}" if error.filename else str(error)
                self._pinned[key] = self.unavailable(document.error(where, problem), list(patterns))
        return self._pinned[key]

    def paths(self, document: Document, where: KeyPath, patterns: Sequence[str]) -> list[Path]:
        """Where these very patterns led; none if a preview found nothing. Copies elsewhere have the same digest."""
        self.pin_files(document, where, patterns)
        return self._found.get((*document.bases(where), *patterns), [])

    def once(self, key: object, pin: Callable[[], str]) -> str:
        """Every run that names a source gets the same answer, at the cost of one."""
        if key not in self._pinned:
            self._pinned[key] = pin()
        return self._pinned[key]

    def unavailable(self, error: InputError, name: object) -> str:
        """A real run refuses a source that it cannot reach; a preview goes on with a stand-in for its digest."""
        if not self.provisional:
            raise error
        self.notices.append(f"{error}. Ids that depend on it are provisional.")
        return f"provisional-{digest_of(name)}"


def find_paths(pattern: str, bases: Sequence[Path]) -> list[Path]:
    """What a path or glob names, in natural order: `part-2` before `part-10`."""
    written = Path(pattern).expanduser() if pattern.startswith("~/") else Path(pattern)
    for base in bases:
        if (base / written).exists():
            return [base / written]
        # Path.glob refuses absolute patterns.
        names = glob.glob(str(written), root_dir=base, recursive=True)  # noqa: PTH207
        if found := [base / name for name in sorted(names, key=natural_order) if not is_litter(Path(name).name)]:
            return found
    raise FileNotFoundError(f"no file matches '{pattern}' in {bases[-1]}; paths are relative to the study file")
