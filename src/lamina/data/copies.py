"""Which rows belong together: those with one content, and those of one group."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int32]

NO_DIGEST = 0
"""In place of the digest of a row that says nothing about overlap, such as a blank line of running text."""


def digest(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())


def originals_of(digests: Iterable[int]) -> Numbers | None:
    """For each row, the first row with its digest. None if no row has a copy."""
    found = np.fromiter(digests, np.uint64)
    order = np.argsort(found, kind="stable").astype(np.int32)
    found.sort()
    repeats = (found[1:] == found[:-1]) & (found[1:] != NO_DIGEST)
    del found
    if not repeats.any():
        return None
    firsts = np.arange(len(order), dtype=np.int32)
    firsts[1:][repeats] = 0
    np.maximum.accumulate(firsts, out=firsts)
    originals = np.empty(len(order), np.int32)
    originals[order] = order[firsts]
    return originals


def group_numbers(groups: Sequence[str]) -> Numbers:
    """By first appearance, so that renaming the groups leaves the cut alone."""
    rows = np.arange(len(groups), dtype=np.int32)
    firsts = originals_of(digest(group.encode(errors="surrogatepass")) for group in groups)
    return rows if firsts is None else (np.cumsum(firsts == rows, dtype=np.int32) - 1)[firsts]


def joined(groups: NDArray[np.integer], originals: Numbers) -> Numbers:
    """For each row, the lowest group to which a chain of copies links its own."""
    crossing = groups != groups[originals]
    ends = groups[crossing], groups[originals[crossing]]
    lowest = np.arange(groups.max() + 1, dtype=np.int32)
    while not np.array_equal(one := lowest[ends[0]], other := lowest[ends[1]]):
        np.minimum.at(lowest, np.maximum(one, other), np.minimum(one, other))
        while not np.array_equal(lowest, above := lowest[lowest]):
            lowest = above
    return np.asarray(lowest[groups])
