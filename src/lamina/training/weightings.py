"""The layers' weights λ_1 … λ_L in the aligned loss. They sum to one."""


def linear(depth: int) -> list[float]:
    """λ_l = 2l / (L(L + 1))."""
    return [2 * layer / (depth * (depth + 1)) for layer in range(1, depth + 1)]


def uniform(depth: int) -> list[float]:
    """λ_l = 1 / L."""
    return [1 / depth] * depth
