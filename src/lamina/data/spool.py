"""Sequences that lie in a temporary file, so that a column need not fit in memory."""

import atexit
import bisect
import functools
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any, TypeVar

T = TypeVar("T")

_CHUNK_ITEMS, _CHUNK_BYTES = 4_096, 2**20


class Spool(Sequence[T]):
    """Items are stored in chunks, so reading them in rising order is quick."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._starts = [0]
        self._chunks: list[tuple[int, int]] = []
        for chunk in in_chunks(items):
            self.add_chunk(chunk)

    def add_chunk(self, items: Sequence[T]) -> None:
        file = _file()
        self._chunks.append((file.tell(), file.write(pickle.dumps(items))))
        file.flush()
        self._starts.append(len(self) + len(items))

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[T]:
        for chunk in self._chunks:
            yield from _load(*chunk)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[row] for row in range(len(self))[index]]
        row = index if index >= 0 else index + len(self)
        chunk = bisect.bisect_right(self._starts, row) - 1
        return _load(*self._chunks[chunk])[row - self._starts[chunk]]


def in_chunks(items: Iterable[T], size_of: Callable[[T], int] = sys.getsizeof) -> Iterator[list[T]]:
    chunk, size = [], 0
    for item in items:
        chunk.append(item)
        size += size_of(item)
        if size >= _CHUNK_BYTES or len(chunk) == _CHUNK_ITEMS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


@functools.cache
def _file() -> IO[bytes]:
    """One for the process, since a data set may have more columns and shards than there are file handles.

    It has no name, so even a killed job leaves nothing behind.
    """
    file = tempfile.TemporaryFile()  # noqa: SIM115
    atexit.register(file.close)
    return file


@functools.lru_cache(maxsize=6)
def _load(offset: int, size: int) -> Any:
    return pickle.loads(os.pread(_file().fileno(), size, offset))
