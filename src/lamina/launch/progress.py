"""What the terminal shows while a launch runs, read from markers and journals."""

import contextlib
import subprocess
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from lamina.launch.folder import Launch
from lamina.launch.summary import finished_tables
from lamina.launch.terminal import OUT, in_words
from lamina.launch.titles import step_titles
from lamina.store.journal import Attempt, JournalReader

MOST_ROWS = 16
PLAIN_INTERVAL = 10.0
"""The fewest seconds between reports of progress, where the output is a file or a pipe."""


class Board:
    """The state of the steps that this launch has to do."""

    def __init__(self, launch: Launch) -> None:
        frozen = launch.frozen
        self._launch = launch
        self._titles = step_titles(frozen.plan)
        self._open = {key: JournalReader(frozen.results.step(key).journal) for key in frozen.todo}
        self._failed: set[str] = set()
        self._took: dict[str, list[float]] = defaultdict(list)
        """The seconds of the finished steps, by kind."""
        self._at_once = 1
        self.running: dict[str, Attempt] = {}

    def update(self) -> Iterator[str]:
        """A line for each step that has ended since the last call."""
        frozen = self._launch.frozen
        self.running = {}
        for key, reader in list(self._open.items()):
            if any(other in self._open for other in frozen.plan.steps[key].inputs.values()):
                continue
            attempts = [attempt for attempt in reader.attempts() if attempt.launch == frozen.launch]
            if self._launch.is_done(key):
                del self._open[key]
                self._failed.discard(key)
                took = ""
                if attempts and attempts[-1].ended:
                    self._took[frozen.plan.steps[key].kind].append(seconds := attempts[-1].ended - attempts[-1].started)
                    took = f" in {in_words(seconds)}"
                yield f"done: {self._titles[key]}{took}"
            elif attempts and attempts[-1].outcome in ("running", "finished"):
                self._failed.discard(key)
                self.running[key] = attempts[-1]
            elif attempts and key not in self._failed:
                self._failed.add(key)
                yield f"FAILED: {self._titles[key]}"
        self._at_once = max(self._at_once, len(self.running))

    def counts(self) -> str:
        done = len(self._launch.frozen.plan.steps) - len(self._open)
        left = len(self._open) - len(self.running) - len(self._failed)
        failed = f", {len(self._failed)} failed" if self._failed else ""
        return f"{done} done, {len(self.running)} running, {left} left{failed}{self._time_left()}"

    def _time_left(self) -> str:
        """A step is taken to last as long as the others of its kind, and as many to run at once as have so far."""
        steps, now = self._launch.frozen.plan.steps, time.time()
        lengths = defaultdict(list, {kind: [fmean(seconds)] * len(seconds) for kind, seconds in self._took.items()})
        under_way = {key: left for key, attempt in self.running.items() if (left := _seconds_left(attempt)) is not None}
        for key, left in under_way.items():
            lengths[steps[key].kind].append(now - self.running[key].started + left)
        usual = {kind: fmean(seconds) for kind, seconds in lengths.items()}
        under_way = {
            key: max(0, usual.get(steps[key].kind, 0) - (now - attempt.started))
            for key, attempt in self.running.items()
        } | under_way
        blocked = set(self._failed)
        for key in self._open if blocked else ():
            if not blocked.isdisjoint(steps[key].inputs.values()):
                blocked.add(key)
        waiting = Counter(steps[key].kind for key in self._open if key not in blocked and key not in self.running)
        work = sum(under_way.values()) + sum(count * usual.get(kind, 0) for kind, count in waiting.items())
        seconds = max(work / self._at_once, *under_way.values(), *(usual.get(kind, 0) for kind in waiting), 0)
        untimed = sum(
            count
            for kind, count in waiting.items()
            if kind not in usual and self._launch.frozen.plan.kinds[kind].costly
        )
        beside = f", and {untimed} step{'s' * (untimed > 1)} not yet timed" if untimed else ""
        return f"; about {in_words(seconds)} to go{beside}" if seconds >= 1 else ""

    def rows(self) -> Iterator[tuple[str, tuple[int, int] | None, str]]:
        for key, attempt in list(self.running.items())[:MOST_ROWS]:
            loss = next((point.value for point in reversed(attempt.points) if point.key == "train/loss"), None)
            progress, left = attempt.progress, _seconds_left(attempt)
            words = [f"{progress.stage} {progress.done:,}/{progress.total:,}".lstrip()] if progress else []
            words += [f"loss {loss:.3f}"] if loss is not None else []
            words += [f"{in_words(left)} left"] if left else []
            yield self._titles[key], (progress.done, progress.total) if progress else None, ", ".join(words)

    def __rich__(self) -> RenderableType:
        table = Table.grid(padding=(0, 2))
        for title, progress, words in self.rows():
            done, total = progress or (0, None)
            table.add_row(
                Text(f"  {title}", no_wrap=True, overflow="ellipsis"), ProgressBar(total, done, 20), Text(words)
            )
        return Group(Text(f"Steps: {self.counts()}", style="bold"), table)


def _seconds_left(attempt: Attempt) -> float | None:
    return attempt.progress.seconds_left if attempt.progress else None


def show_progress(
    launch: Launch, snakemake: subprocess.Popen[bytes], also: Callable[[Path], None] | None = None
) -> None:
    """Until Snakemake ends. `also` is as for `print_outcome`, and need not wait for the report."""
    board = Board(launch)
    began = reported = time.monotonic()
    with Live(console=OUT, auto_refresh=False) if OUT.is_terminal else contextlib.nullcontext() as live:
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                snakemake.wait(timeout=0.5)
            ended = list(board.update())
            if also and ended:
                for folder in finished_tables(launch):
                    also(folder)
            if live:
                live.update(board.__rich__(), refresh=True)
            for line in ended:
                if not live or line.startswith("FAILED"):
                    OUT.print(line if live else f"[{board.counts()}] {line}")
            # Ever more rarely, so that a week's log stays short.
            if not live and time.monotonic() - reported > min(300, max(PLAIN_INTERVAL, (reported - began) / 10)):
                reported = time.monotonic()
                for title, _, words in board.rows():
                    OUT.print(f"[{board.counts()}] running: {title} {words}")
            if snakemake.returncode is not None:
                return
