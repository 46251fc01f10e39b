"""Sharing out the engine's work among as many threads as the BLAS may use.

The BLAS divides a product of a few hundred rows poorly, and NumPy does all else on one thread. So whole pieces of work
go to threads of our own, each with a BLAS of one thread.
"""

import contextvars
import functools
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

PER_VALUE = 40
"""Work that is bound by memory costs about as much for each value as this many floating-point operations."""
_WORTH_A_THREAD = 3e7
_IN_USE = threading.Lock()
"""The BLAS's limit holds for the whole process, so only one caller at a time may lower it and put it back."""


@functools.cache
def _libraries() -> Any:
    return ThreadpoolController().select(user_api="blas")


def available() -> int:
    """1 for a BLAS whose limit would not reach our threads, which is then left to use its own."""
    libraries = _libraries().lib_controllers
    if any(getattr(library, "threading_layer", None) == "openmp" for library in libraries):
        return 1
    return min((library.num_threads or 1 for library in libraries), default=1)


def each(function: Callable[[T], R], items: Sequence[T], costs: Sequence[float], *, products: bool = False) -> list[R]:
    """`function` of each item. `costs` are in floating-point operations.

    `products` says that the BLAS could use the threads itself, as it should where the items are too few to go round.
    """
    threads = min(len(items), int(sum(costs) / _WORTH_A_THREAD))
    if threads > 1:
        most = available()
        threads = 1 if products and sum(costs) < 0.75 * most * max(costs) else min(threads, most)
    if threads <= 1 or not _IN_USE.acquire(blocking=False):
        return [function(item) for item in items]
    waiting = deque(sorted(range(len(items)), key=lambda place: -costs[place]))
    results: list[Any] = [None] * len(items)

    def work() -> None:
        try:
            while (place := _next(waiting)) is not None:
                results[place] = function(items[place])
        finally:
            waiting.clear()

    try:
        with _libraries().limit(limits=1), ThreadPoolExecutor(threads - 1) as pool:
            # The context holds NumPy's `errstate`.
            others = [pool.submit(contextvars.copy_context().run, work) for _ in range(threads - 1)]
            work()
            for other in others:
                other.result()
    finally:
        _IN_USE.release()
    return results


def _next(waiting: deque[int]) -> int | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None
