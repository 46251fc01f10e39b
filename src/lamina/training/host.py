"""Where and how a training runs. None of it is in ids; docs/training.md says what it can change in the weights."""

import contextlib
import signal
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

from lamina.training.checkpoint import Checkpoint
from lamina.training.team import ALONE, Team


class Recorder(Protocol):
    def metrics(self, values: Mapping[str, float], step: int = 0) -> None: ...

    def progress(self, done: int, total: int) -> None: ...


@dataclass(frozen=True)
class Host:
    recorder: Recorder | None = None
    checkpoint: Checkpoint | None = None
    checkpoint_seconds: float = 600.0
    team: Team = ALONE
    compile: bool = False
    threads: int = 1
    """For making batches ahead of their steps."""


class StoppedError(RuntimeError):
    """Training was asked to stop, and saved its state first."""


@contextlib.contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Within this, SIGTERM and Ctrl-C only set the event, so that the step under way can end and be saved."""
    asked = threading.Event()
    numbers = (signal.SIGTERM, signal.SIGINT) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, lambda *_: asked.set()) for number in numbers}
    try:
        yield asked
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
