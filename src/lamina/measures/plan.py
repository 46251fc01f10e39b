"""Choose feature space or sample space, and split the work into passes that fit the memory budget."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from math import isqrt

from lamina.errors import InputError
from lamina.measures.options import Options
from lamina.measures.pairing import Pair

# Rows a chunk. Products of fewer rows run below the BLAS's peak, and float32 sums over more lose digits.
FEATURE_ROWS = 2048
# A tile holds this many rows squared for every layer, and should stay in the processor's cache.
# A power of two would make its rows collide there.
SAMPLE_ROWS = 500
# With no large product to feed, a chunk is kept small enough to be still in the cache when it is used.
STREAM_BYTES = 2**23
# Matrices of a layer's width squared: kept for each layer that is decomposed, and in use during a decomposition.
KEPT_MATRICES, WORKSPACE_MATRICES = 2, 7


@dataclass(frozen=True)
class Work:
    """What the streamed measures need. Pairs and layers are places in `widths`."""

    widths: Sequence[int]
    samples: int
    itemsize: int
    gram_pairs: Collection[Pair] = ()
    """Pairs that need only ‖XᵀY‖², which either space gives."""
    covariance_pairs: Collection[Pair] = ()
    """Pairs that need XᵀY itself, and both layers' own covariances with it."""
    spectra: Collection[int] = ()
    threads: int = 1


@dataclass(frozen=True)
class Pass:
    """One read of the rows: the covariance blocks that it sums, and the rows that it holds for Gram tiles."""

    blocks: tuple[Pair, ...]
    panel: range


@dataclass(frozen=True)
class Plan:
    space: str
    chunk_rows: int
    passes: tuple[Pass, ...]
    peak_bytes: int


def plan(work: Work, options: Options) -> Plan:
    """The cheapest plan that fits; in the other space if the cheaper one does not."""
    if not work.gram_pairs or work.covariance_pairs:
        return _plan_in("feature", work, options.memory)
    if options.space != "auto":
        return _plan_in(options.space, work, options.memory)
    cheaper, dearer = ("sample", "feature") if _sample_cost(work) < _feature_cost(work) else ("feature", "sample")
    try:
        return _plan_in(cheaper, work, options.memory)
    except InputError:
        return _plan_in(dearer, work, options.memory)


def too_small(memory: int, need: str) -> InputError:
    return InputError(f"a memory budget of {memory / 1e9:g} GB is too small for {need}; raise memory_gb")


def _feature_cost(work: Work) -> float:
    """Floating-point operations a row. A layer with itself is symmetric, and costs half."""
    return sum(work.widths[i] * work.widths[j] * (1 if i == j else 2) for i, j in _with_selves(work.gram_pairs))


def _sample_cost(work: Work) -> float:
    layers = len(work.widths)
    # Multiplying tiles together is bound by memory: an entry costs about as much as 40 operations.
    return work.samples * (sum(work.widths) + layers * (layers / 2 + 40))


def _plan_in(space: str, work: Work, memory: int) -> Plan:
    tiled = space == "sample"
    blocks = _with_selves([*work.covariance_pairs, *(() if tiled else work.gram_pairs)])
    blocks |= {(i, i) for i in work.spectra}
    # A chunk is held raw and centred, and a source may need as much again while it reads.
    row_bytes = 3 * sum(work.widths) * work.itemsize
    rows = SAMPLE_ROWS if tiled else FEATURE_ROWS if blocks else max(64, 3 * STREAM_BYTES // row_bytes)
    rows = min(rows, work.samples, memory // 4 // row_bytes)
    if tiled:
        rows = min(rows, isqrt(memory // 4 // (len(work.widths) * work.itemsize)))
    if not rows:
        raise too_small(memory, f"one row of {sum(work.widths)} values")
    fixed = rows * row_bytes + tiled * len(work.widths) * rows**2 * work.itemsize
    room = (memory - fixed) // (2 if tiled and blocks else 1)

    groups = list(_packed(blocks, work, room, memory))
    peak = fixed + max((_bytes(group, work) for group in groups), default=0)
    panels = []
    if tiled:
        held_bytes = sum(work.widths) * work.itemsize
        held = room // held_bytes // rows * rows
        panels = [range(start, min(start + held, work.samples)) for start in range(0, work.samples, held)]
        peak += len(panels[0]) * held_bytes
    passes = tuple(Pass(tuple(sorted(group or ())), panel or range(0)) for group, panel in zip_longest(groups, panels))
    return Plan(space, rows, passes or (Pass((), range(0)),), peak)


def _packed(blocks: set[Pair], work: Work, room: int, memory: int) -> Iterator[set[Pair]]:
    """Fill passes in square tiles of the layer-by-layer grid, so that each pass reads few layers."""
    if not blocks:
        return
    if _bytes(blocks, work) <= room:
        yield blocks
        return
    side = max(1, isqrt(room // (8 * max(work.widths) ** 2)))
    group: set[Pair] = set()
    for pair in sorted(blocks, key=lambda pair: (pair[0] // side, pair[1] // side, pair)):
        needed = _with_selves([pair]) if work.covariance_pairs else {pair}
        if (alone := _bytes(needed, work)) > room:
            sizes = " and ".join(str(work.widths[i]) for i in pair)
            raise too_small(memory, f"the covariance of layers of width {sizes}, which takes {alone / 1e9:.3g} GB")
        if _bytes(group | needed, work) > room:
            yield group
            group = set()
        group |= needed
    yield group


def _bytes(blocks: set[Pair], work: Work) -> int:
    sizes = [work.widths[i] * work.widths[j] for i, j in blocks]
    own = [work.widths[i] ** 2 for i, j in blocks if i == j]
    # Each thread holds a product of its own until it is added.
    total = 8 * sum(sizes) + work.itemsize * min(sum(sizes), work.threads * max(sizes))
    if work.covariance_pairs:
        total += 8 * KEPT_MATRICES * sum(own)
    if work.covariance_pairs or work.spectra:
        total += 8 * WORKSPACE_MATRICES * max(own, default=0)
    return total


def _with_selves(pairs: Collection[Pair]) -> set[Pair]:
    return {*pairs, *((i, i) for pair in pairs for i in pair)}
