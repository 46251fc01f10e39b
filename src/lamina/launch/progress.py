"""What the terminal shows while a launch runs, read from markers and journals."""

import contextlib
import subprocess
import time
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from lamina.launch.folder import Launch
from lamina.launch.summary import OUT, step_titles
from lamina.store.journal import Attempt, JournalReader

MOST_ROWS = 16
PLAIN_INTERVAL = 20.0
"""Seconds between reports of progress, where the output is a file or a pipe."""


class Board:
    """The state of the steps that this launch has to do."""

    def __init__(self, launch: Launch) -> None:
        frozen = launch.frozen
        self._launch = launch
        self._titles = step_titles(frozen.plan)
        self._open = {key: JournalReader(frozen.results.step(key).journal) for key in frozen.todo}
        self._failed: set[str] = set()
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
                took = (
                    f" in {attempts[-1].ended - attempts[-1].started:.0f} s" if attempts and attempts[-1].ended else ""
                )
                yield f"done: {self._titles[key]}{took}"
            elif attempts and attempts[-1].outcome in ("running", "finished"):
                self._failed.discard(key)
                self.running[key] = attempts[-1]
            elif attempts and key not in self._failed:
                self._failed.add(key)
                yield f"FAILED: {self._titles[key]}"

    def counts(self) -> str:
        done = len(self._launch.frozen.plan.steps) - len(self._open)
        left = len(self._open) - len(self.running) - len(self._failed)
        failed = f", {len(self._failed)} failed" if self._failed else ""
        return f"{done} done, {len(self.running)} running, {left} left{failed}"

    def rows(self) -> Iterator[tuple[str, tuple[int, int] | None, str]]:
        for key, attempt in list(self.running.items())[:MOST_ROWS]:
            loss = next((point.value for point in reversed(attempt.points) if point.key == "train/loss"), None)
            count = "{:,}/{:,}".format(*attempt.progress) if attempt.progress else ""
            yield self._titles[key], attempt.progress, count if loss is None else f"{count}, loss {loss:.3f}"

    def __rich__(self) -> RenderableType:
        table = Table.grid(padding=(0, 2))
        for title, progress, words in self.rows():
            done, total = progress or (0, None)
            table.add_row(
                Text(f"  {title}", no_wrap=True, overflow="ellipsis"), ProgressBar(total, done, 20), Text(words)
            )
        return Group(Text(f"Steps: {self.counts()}", style="bold"), table)


def show_progress(launch: Launch, snakemake: subprocess.Popen[bytes]) -> None:
    """Until Snakemake ends."""
    board, reported = Board(launch), time.monotonic()
    with Live(console=OUT, auto_refresh=False) if OUT.is_terminal else contextlib.nullcontext() as live:
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                snakemake.wait(timeout=0.5)
            ended = list(board.update())
            if live:
                live.update(board.__rich__(), refresh=True)
            for line in ended:
                if not live or line.startswith("FAILED"):
                    OUT.print(line if live else f"[{board.counts()}] {line}")
            if not live and time.monotonic() - reported > PLAIN_INTERVAL:
                reported = time.monotonic()
                for title, _, words in board.rows():
                    OUT.print(f"[{board.counts()}] running: {title} {words}")
            if snakemake.returncode is not None:
                return
