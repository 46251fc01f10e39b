"""How far a long loop has got, for whoever listens: in a job, the terminal. Outside a job it costs nothing."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sized
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
Listener = Callable[[int, int, str], None]
"""Is told how many items are done, of how many, and in which stage of the work."""

_listener: ContextVar[Listener | None] = ContextVar("progress_listener", default=None)


@contextlib.contextmanager
def reporting_to(listener: Listener) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def counted(items: Iterable[T], stage: str, total: int | None = None) -> Iterator[T]:
    """The items, each of which counts as done when the next is asked for. Give `total` if they have no length."""
    listener = _listener.get()
    if listener is None:
        yield from items
        return
    if total is None:
        items = items if isinstance(items, Sized) else list(items)
        total = len(items)
    listener(0, total, stage)
    for done, item in enumerate(items, start=1):
        yield item
        listener(done, total, stage)
