"""How much a pair's figures depend on the held-out rows. Memory does not grow with them."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from lamina.analyses.stitching.pair import Cut, Meeting
from lamina.measures.resampling import SPREAD, Spread, cka_deviations, jackknife, of_sums, thinned
from lamina.measures.summary import Array
from lamina.models.layered import State
from lamina.tasks.examples import Batch, SplitExamples
from lamina.tasks.folds import Folds
from lamina.tasks.scoring import stack_layers
from lamina.tasks.task import Task

_MOST_POSITIONS = 512


class Spreads:
    """Errors are summed by fold. For CKA and the distance, a few positions of some rows are kept at matched cuts."""

    def __init__(self, examples: SplitExamples, task: Task, cuts: Sequence[Cut], matched: Collection[Cut]) -> None:
        self._task, self._cuts, self._folds = task, list(cuts), Folds(examples)
        self._sums, self._counts = np.zeros((2, self._folds.by_row.max() + 1, len(cuts) + 1))
        self._thinned, self._scale = thinned(self._folds.by_row, self._folds.units, _MOST_POSITIONS)
        self._kept: dict[Cut, list[list[Array]]] = {cut: [] for cut in matched}
        self._random = np.random.default_rng(0)

    def add_scores(self, batch: Batch, scores: Sequence[dict[str, Tensor]]) -> None:
        """For each cut, and then for the top."""
        (ids, labels), found = self._task.samples(batch), stack_layers(scores)
        errors = found["prediction"] != labels if self._task.unit == "share" else found["loss"]
        folds = self._folds.by_row[self._folds.rows_of(ids)]
        np.add.at(self._sums, folds, errors.T)
        np.add.at(self._counts, folds, 1)

    def add_meeting(self, batch: Batch, meeting: Meeting, stitched: Tensor) -> None:
        if meeting.cut not in self._kept:
            return
        own, folds = meeting.target, self._thinned[self._folds.rows_of(batch.sample_ids)]
        real = np.ones(own.positions.shape[:2], bool) & (folds >= 0)[:, None]
        if "mask" in own.context:
            real &= own.context["mask"].cpu().numpy()
        real[:, 0] &= not self._task.traits.predicts_next_token
        ranks = np.where(real, self._random.random(real.shape), 1).argsort(axis=1).argsort(axis=1)
        rows, places = np.nonzero(real & (ranks < max(1, _MOST_POSITIONS // len(self._thinned))))
        at = torch.from_numpy(rows), torch.from_numpy(places)
        parts = (State(hidden).positions[at].float().cpu().numpy() for hidden in (meeting.source, own.hidden, stitched))
        x, y, made = parts
        self._kept[meeting.cut].append([x, y, np.square(made - y).sum(axis=1), folds[rows]])

    def stored(self, cut: Cut) -> dict[str, str | None]:
        """The further cells of this cut's row."""
        own, top = of_sums(self._sums, self._counts)[[self._cuts.index(cut), -1]]
        grain = (self._task.unit == "share") / self._counts[:, 0].sum()
        spreads = {"error": Spread(own, grain), "top_error": Spread(top, grain), "penalty": Spread(own - top, grain)}
        if self._kept.get(cut):
            spreads |= {name: Spread(self._scale * found) for name, found in self._of_positions(cut).items()}
        return {name + SPREAD: spread.stored() for name, spread in spreads.items()}

    def _of_positions(self, cut: Cut) -> dict[str, Array]:
        x, y, gaps, folds = map(np.concatenate, zip(*self._kept[cut], strict=True))
        found = jackknife(lambda kept: {"distance": np.sqrt(gaps[kept].mean() / y[kept].var(axis=0).sum())}, folds)
        found |= cka_deviations(x, y, folds) if found else {}
        # The others count a window's first position, which outweighs the rest and is not among those kept.
        is_whole = not self._task.traits.predicts_next_token
        return {name: deviations for name, deviations in found.items() if is_whole or name == "cka_debiased"}
