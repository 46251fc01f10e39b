"""The search for the fewest blocks that are good enough."""

from collections.abc import Callable, Mapping, Sequence

_ROUNDING = 1e-9


def fewest_within(
    most: float, depth: int, losses: Callable[[Sequence[int]], Mapping[int, float]], at_once: bool
) -> int:
    """Unless it tries all depths `at_once`, it halves the range, and so assumes that fewer blocks never do better."""
    failing, passing, tried = 0, depth, list[int]()
    while passing - failing > 1:
        tried = sorted([*tried, *(range(1, depth) if at_once else [(failing + passing) // 2])])
        passing = min((keep for keep, loss in losses(tried).items() if loss <= most + _ROUNDING), default=depth)
        failing = max((keep for keep in tried if keep < passing), default=0)
    return passing
