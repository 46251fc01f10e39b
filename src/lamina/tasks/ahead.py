"""Making batches before they are needed. Reading, decoding and resizing let go of the interpreter's lock."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")


def ahead(make: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """`map(make, items)`, in order, with at most `threads` results waiting. With one thread, there is no worker."""
    if threads <= 1:
        yield from map(make, items)
        return
    waiting: deque[Future[R]] = deque()
    # torch keeps its count for each thread, from that thread's first use. Without this, each worker would start a team.
    own = torch.get_num_threads()
    pool = ThreadPoolExecutor(threads, "lamina-batches", torch.set_num_threads, (1,))
    try:
        for item in items:
            waiting.append(pool.submit(make, item))
            if len(waiting) > threads:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(own)
