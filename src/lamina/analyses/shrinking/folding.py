"""The linear repair: a ridge regression across each gap, folded into the block before it.

It maps the input of that block's last linear layer to what its output lacks of the full model's state after the gap.
A gap at block 1 has no block before it, so the first kept block makes up for it. Compare ReplaceMe (arXiv 2505.02819).
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from lamina.analyses.shrinking.rows import Rows, count_tokens
from lamina.analyses.shrinking.sites import find_site
from lamina.analyses.shrinking.teacher import Teacher, stand_ins
from lamina.errors import InputError
from lamina.models.layered import LayeredModel
from lamina.progress import counted

_PENALTIES = [10.0**power for power in range(-4, 4)]
"""Times the mean of the features' sums of squares."""
_FITTED = 0.8


class Ridge:
    """Streaming, weighted least squares. The last fifth of the tokens choose the penalty, and then join the fit."""

    def __init__(self, tokens: int, *, intercept: bool) -> None:
        """With `intercept`, the last feature is 1, and has no penalty."""
        self._left, self._intercept = round(_FITTED * tokens), intercept
        self._sums: list[Tensor] = []

    def add(self, features: Tensor, targets: Tensor, weights: Tensor) -> None:
        both = torch.cat([features, targets], dim=1).double() * weights.sqrt()[:, None]
        self._sums = self._sums or [both.new_zeros(features.shape[1], both.shape[1]) for _ in range(2)]
        for total, part in zip(self._sums, both.tensor_split([self._left]), strict=True):
            total.addmm_(part[:, : len(total)].T, part)
        self._left = max(0, self._left - len(both))

    def solve(self) -> Tensor:
        fitted, held = self._sums

        def error(penalty: float) -> float:
            solution = self._solution(fitted, penalty)
            return float((solution * (held[:, : len(held)] @ solution - 2 * held[:, len(held) :])).sum())

        return self._solution(fitted + held, min(reversed(_PENALTIES), key=error)).float()

    def _solution(self, sums: Tensor, penalty: float) -> Tensor:
        gram = sums[:, : len(sums)].clone()
        penalised = gram.diagonal()[: -1 if self._intercept else None]
        penalised += penalty * penalised.mean()
        return torch.cholesky_solve(sums[:, len(sums) :], torch.linalg.cholesky(gram))


class NoSiteError(InputError):
    def __init__(self, model: LayeredModel, block: int) -> None:
        self.problem = (
            f"block {block} of {type(model.network).__name__} ends in no linear layer that simply adds to its output, "
            "as with experts, or a norm after the feed-forward"
        )
        super().__init__(f"the linear repair does not apply: {self.problem}; repair by `distil` or `none`")


@torch.no_grad()
def fold_gaps(teacher: Teacher, student: LayeredModel, blocks: Sequence[int], rows: Rows, scratch: Path) -> None:
    """From the bottom up, so that each fit sees the repairs below it. `student` has those blocks of the full model."""
    full, sample = teacher.model, rows[0].inputs
    ends, gaps = [0, *stand_ins(blocks, full.depth)], []
    for at in (place for place in range(1, len(ends)) if ends[place] - ends[place - 1] > 1):
        site, last = find_site(student, at, student.embed(sample)), find_site(full, ends[at], full.embed(sample))
        closing = last if last and last.norm else None
        if site is None or bool(site.norm) != bool(closing):
            raise NoSiteError(full, blocks[at - 1])
        gaps.append((at, site, closing))
    tokens = sum(count_tokens(full, batch) for batch in rows)
    # Between gaps both models' states wait on disk, so each block runs about once, in the memory of one batch.
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        reached = 0
        for at, site, closing in gaps:
            ridge = Ridge(tokens, intercept=site.has_bias)
            for number, batch in enumerate(counted(rows, f"block {blocks[at - 1]}")):
                theirs, ours, path = full.embed(batch.inputs), student.embed(batch.inputs), Path(folder, str(number))
                shares = teacher.shares(theirs).flatten()
                if reached:
                    theirs, ours = (state.holding(h) for state, h in zip((theirs, ours), torch.load(path), strict=True))
                ours = student.advance(ours, max(0, reached - 1), at - 1)
                theirs = full.advance(theirs, ends[reached], ends[at] - 1)
                features, before, _ = site.run(ours)
                if closing:
                    # A norm is blind to scale, so its input need only point the same way.
                    _, wanted, theirs = closing.run(theirs)
                    wanted = wanted * before.std(dim=1, keepdim=True) / wanted.std(dim=1, keepdim=True)
                else:
                    theirs = full.block(ends[at], theirs)
                    wanted = theirs.positions.flatten(0, 1)
                torch.save([theirs.hidden, ours.hidden], path)
                # Errors are relative, or the few tokens with huge states would be all that is fitted.
                kept, sizes = shares > 0, wanted.square().sum(dim=1).clamp(min=1e-12)
                ridge.add(features[kept], (wanted - before)[kept], (shares / sizes)[kept])
            if closing and site.norm and closing.norm:
                # The block after the gap expects the gains and biases of the norm that closed the gap.
                for own, other in zip(site.norm.parameters(), closing.norm.parameters(), strict=True):
                    own.data = other.data.clone()
            if not site.fold(ridge.solve(), ours):
                raise NoSiteError(full, blocks[at - 1])
            reached = at
