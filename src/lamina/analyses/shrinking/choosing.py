"""Which blocks to keep. Each way gives them for every number of blocks."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import normalize

from lamina.analyses.shrinking.rows import Rows, real
from lamina.analyses.shrinking.teacher import Teacher
from lamina.models.layered import LayeredModel
from lamina.progress import counted

Kept = list[list[int]]


def top(teacher: Teacher, rows: Rows, fewest: int) -> Kept:
    return [list(range(1, keep + 1)) for keep in range(fewest, teacher.model.depth)]


def influence(teacher: Teacher, rows: Rows, fewest: int) -> Kept:
    """Those whose output is least like their input (ShortGPT; Men et al. 2024, arXiv 2403.03853)."""
    order = _mean_over_tokens(teacher.model, rows, lambda cosines: cosines).diagonal(1).argsort(stable=True) + 1
    return [sorted(order[:keep].tolist()) for keep in range(fewest, len(order))]


def span(teacher: Teacher, rows: Rows, fewest: int) -> Kept:
    """All but the run of blocks that turns the state by the least angle (Gromov et al. 2024, arXiv 2403.17887)."""
    angles, depth = _mean_over_tokens(teacher.model, rows, torch.arccos), teacher.model.depth
    starts = {keep: int(angles.diagonal(depth - keep).argmin()) for keep in range(fewest, depth)}
    return [[*range(1, start + 1), *range(start + depth - keep + 1, depth + 1)] for keep, start in starts.items()]


def greedy(teacher: Teacher, rows: Rows, fewest: int) -> Kept:
    """Drop, one after another, the block without which the output stays nearest to the full model's."""
    model = teacher.model
    model.require("skipping")
    lasts = [model.advance(model.embed(batch.inputs)).hidden for batch in rows]
    found = [list(range(1, model.depth + 1))]
    while len(kept := found[-1]) > fewest:
        total = torch.zeros(len(kept), dtype=torch.float64)
        for batch, last in zip(counted(rows, f"{len(kept) - 1} blocks"), lasts, strict=True):
            below, without = model.embed(batch.inputs), []
            for place, block in enumerate(kept):
                # A copy, since a block may work in place.
                state = below.holding(below.hidden.clone())
                for later in kept[place + 1 :]:
                    state = model.block(later, state)
                without.append(state.hidden)
                below = model.block(block, below)
            total += teacher.divergences(teacher.last(below, last), without)[0].cpu()
        ranked = [[*kept[:at], *kept[at + 1 :]] for at in total.nan_to_num(torch.inf).argsort(stable=True).tolist()]
        found.append(next((blocks for blocks in ranked if not model.why_not_keep(blocks)), ranked[0]))
    return found[1:]


def _mean_over_tokens(model: LayeredModel, rows: Rows, change: Callable[[Tensor], Tensor]) -> Tensor:
    """`[L + 1, L + 1]`: of a function of the cosine between a token's states at two layers, from 0."""
    total, count = torch.zeros(model.depth + 1, model.depth + 1, dtype=torch.float64), 0
    for batch in counted(rows, ""):
        first = model.embed(batch.inputs)
        layers = [first.positions[real(first)], *(state.positions[real(first)] for state in model.states(first))]
        units = normalize(torch.stack(layers, dim=1).double(), dim=-1)
        total, count = total + change((units @ units.mT).clamp(-1, 1)).sum(dim=0).cpu(), count + len(units)
    return total / count


WAYS = {"top": top, "influence": influence, "span": span, "greedy": greedy}
