"""A fingerprint of the code that a step can run, blind to comments, formatting, and where each file lies.

From the step's entry points, it follows imports, and references such as `"lamina.steps.train:run"`. A `Registry` holds
alternatives. An entry counts only if the step's code loads from that registry, and its settings or its code name that
entry. So a new family, or an edit to one that a step does not use, leaves the fingerprint alone.
"""

import functools
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from lamina.store.digests import hash_file
from lamina.store.outlines import Entry, Outlines, Piece
from lamina.store.records import digest_of

PACKAGE = Path(__file__).resolve().parents[1]
PLUMBING = (
    *("errors", "lifetime", "progress", "store", "steps.job", "steps.runner", "steps.enough", "steps.usage"),
    *("study.analysis", "study.document", "study.frozen", "study.plan.build", "study.state", "study.step"),
)
"""Packages and modules that decide whether, where and when a step runs, and not what it gives."""


class Fingerprints:
    def __init__(self, outlines: Outlines, others: Mapping[str, Path] | None = None) -> None:
        """`others` holds further top-level packages and modules to follow, such as plug-ins, by name."""
        self._roots = {"lamina": PACKAGE, **(others or {})}
        self._find = functools.cache(self._file_of)
        self._reach = functools.cache(self._follow)
        self._outline = functools.cache(outlines.of)

    def of(self, references: Iterable[str], words: Collection[str] = ()) -> tuple[str, set[Path]]:
        """The fingerprint, and the files behind it. `words` are the names in the step's settings.

        Only those that pick an entry matter, so steps that differ in others share one answer.
        """
        modules, picked = frozenset(reference.partition(":")[0] for reference in references), frozenset[str]()
        while True:
            digest, files, offered = self._reach(modules, picked)
            if not (more := offered.intersection(words) - picked):
                return digest, files
            picked |= more

    def _follow(self, modules: frozenset[str], picked: frozenset[str]) -> tuple[str, set[Path], set[str]]:
        waiting = [Piece("", [(module, "", "") for module in modules])]
        files, marks, words, opens, offers = set[Path](), set[str](), set(picked), {""}, list[Entry]()
        named = set(picked)

        def can_run(entry: Entry) -> bool:
            return entry.gate in opens and entry.key in (named if entry.is_record else words)

        while waiting:
            piece, links = waiting.pop(), set[str]()
            for module, name, alias in piece.links:
                module = f"{module}.{name}" if name and self._find(f"{module}.{name}") else module
                if file := self._find(module):
                    target = self._outline(file, module)
                    links.add(f"{alias}={target.text}")
                    if file not in files:
                        templates = [one for one in file.parent.glob("templates/*") if one.name in target.words]
                        files.update([file, *templates])
                        marks.update(map(hash_file, templates))
                        waiting.append(target)
                elif module.partition(".")[0] not in self._roots:
                    links.add(f"{alias}={module}.{name}")
            marks.add(digest_of([piece.text, sorted(links)]))
            words.update(piece.words)
            opens.update(piece.opens)
            offers += piece.entries
            if not waiting:
                waiting = [entry.piece for entry in offers if can_run(entry)]
                offers = [entry for entry in offers if not can_run(entry)]
                named.update(*(piece.words for piece in waiting))
        return digest_of(sorted(marks))[:16], files, {entry.key for entry in offers if entry.gate in opens}

    def _file_of(self, module: str) -> Path | None:
        top, *parts = module.split(".")
        if top not in self._roots or any(f"{module}.".startswith(f"lamina.{part}.") for part in PLUMBING):
            return None
        path = self._roots[top].joinpath(*parts)
        return next(filter(Path.is_file, (path, path / "__init__.py", path.with_suffix(".py"))), None)
