"""What an entry point is given."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lamina.errors import InputError
from lamina.store.digests import Digests
from lamina.store.journal import Journal
from lamina.study.frozen import FrozenPlan
from lamina.study.step import Step


@dataclass(frozen=True)
class Job:
    frozen: FrozenPlan
    step: Step
    out: Path
    """An empty folder. What is in it at the end becomes the step's result."""
    journal: Journal
    threads: int
    _located: set[str] = field(default_factory=set)

    @property
    def settings(self) -> dict[str, Any]:
        return self.step.settings

    @property
    def gpus(self) -> int:
        return self.frozen.plan.needs[self.step.key].gpus or 0

    def input(self, role: str) -> Path:
        return self.frozen.results.step(self.step.inputs[role]).path

    def locate(self, digest: str) -> list[Path]:
        """The user's files with this digest. They are checked now, and again when the step ends."""
        paths = [Path(path) for path in self.frozen.plan.locations[digest]]
        try:
            unchanged = Digests(self.frozen.results).of(paths) == digest
        except OSError:
            unchanged = False
        if not unchanged:
            raise InputError(
                f"{', '.join(map(str, paths[:3]))} changed or moved after the study was planned; run again"
            )
        self._located.add(digest)
        return paths

    def check_sources(self) -> None:
        for digest in sorted(self._located):
            self.locate(digest)
