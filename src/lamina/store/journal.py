"""A step's journal: one JSON line for each thing that happens, written by the job and followed by others."""

import json
import math
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from lamina.store.records import check_format

FORMAT = 1
Outcome = Literal["running", "finished", "failed", "refused"]
"""`refused` is a failure caused by bad input."""


class Point(NamedTuple):
    key: str
    step: int
    value: float
    time: float


class Progress(NamedTuple):
    """Within one stage of a step's work."""

    stage: str
    done: int
    total: int
    time: float
    since: tuple[int, float]
    """What was done, and when, at the stage's first report. A resumed training does not start from 0."""

    @property
    def seconds_left(self) -> float | None:
        done, seconds = self.done - self.since[0], self.time - self.since[1]
        return (self.total - self.done) * seconds / done if done > 0 and seconds > 0 else None


@dataclass
class Attempt:
    """One try at a step, as far as its journal goes."""

    id: str
    launch: str
    started: float
    """Once it is at work, the time at which that began."""
    params: dict[str, Any]
    points: list[Point] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    progress: Progress | None = None
    outcome: Outcome = "running"
    ended: float | None = None
    error: str | None = None
    source: dict[str, str] = field(default_factory=dict)
    """As in `StudyPlan`, of the study that launched it."""
    usage: list[Point] = field(default_factory=list)
    """Samples of the load on the machine."""
    seconds: float = 0
    """At work so far, with the earlier attempts whose checkpoint it goes on from."""


class Journal:
    """The writing end of one attempt."""

    def __init__(self, path: Path, attempt: str) -> None:
        self.attempt = attempt
        self._path = path
        self._last_progress = -math.inf

    @classmethod
    def start(cls, path: Path, launch: str, params: Mapping[str, Any]) -> "Journal":
        journal = cls(path, uuid.uuid4().hex)
        # The leading line break ends any line that a killed job left unfinished.
        journal._append("start", "\n", format=FORMAT, attempt=journal.attempt, launch=launch, params=params)
        return journal

    def work(self, source: Mapping[str, str], *, resumes: bool) -> None:
        """The attempt has all that it waited for."""
        self._append("work", source=source, resumes=resumes)

    def usage(self, values: Mapping[str, float]) -> None:
        self._append("usage", values=values)

    def notice(self, text: str) -> None:
        self._append("notice", text=text)

    def metrics(self, values: Mapping[str, float], step: int = 0) -> None:
        """Record values at a training step or a layer. Undefined ones are left out."""
        self._append("metrics", step=step, values={key: float(v) for key, v in values.items() if math.isfinite(v)})

    def progress(self, done: int, total: int, stage: str = "") -> None:
        if done in (0, total) or time.monotonic() - self._last_progress >= 1:
            self._last_progress = time.monotonic()
            self._append("progress", done=done, total=total, stage=stage)

    def end(self, outcome: Outcome, error: str | None = None) -> None:
        self._append("end", outcome=outcome, error=error)

    def _append(self, event: str, prefix: str = "", **fields: Any) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(f"{prefix}{json.dumps({'event': event, 'time': time.time(), **fields})}\n")


class JournalReader:
    """The reading end. Each call of `attempts` parses only what was added since the last."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self._attempts: list[Attempt] = []
        self._resumed = 0.0

    def attempts(self) -> list[Attempt]:
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                added = file.read()
        except FileNotFoundError:
            return self._attempts
        whole = added[: added.rfind(b"\n") + 1]
        self._offset += len(whole)
        for line in whole.splitlines():
            try:
                entry = json.loads(line)
            except ValueError:
                continue
            self._apply(entry)
        return self._attempts

    def _apply(self, entry: dict[str, Any]) -> None:
        if entry["event"] == "start":
            check_format(self._path, entry["format"], FORMAT)
            self._attempts.append(Attempt(entry["attempt"], entry["launch"], entry["time"], entry["params"]))
            self._resumed = 0.0
        if not self._attempts:
            return
        attempt = self._attempts[-1]
        match entry["event"]:
            case "work":
                attempt.started, attempt.source = entry["time"], entry["source"]
                worked = (earlier.seconds for earlier in reversed(self._attempts[:-1]) if earlier.progress)
                self._resumed = next(worked, 0.0) if entry["resumes"] else 0.0
            case "usage":
                attempt.usage += [Point(key, 0, value, entry["time"]) for key, value in entry["values"].items()]
            case "metrics":
                attempt.points += [Point(key, entry["step"], v, entry["time"]) for key, v in entry["values"].items()]
            case "notice" if entry["text"] not in attempt.notices:
                attempt.notices.append(entry["text"])
            case "progress":
                last, stage, done = attempt.progress, entry.get("stage", ""), entry["done"]
                since = last.since if last and last.stage == stage and last.done < done else (done, entry["time"])
                attempt.progress = Progress(stage, done, entry["total"], entry["time"], since)
            case "end":
                attempt.outcome, attempt.ended, attempt.error = entry["outcome"], entry["time"], entry["error"]
        attempt.seconds = self._resumed + entry["time"] - attempt.started
