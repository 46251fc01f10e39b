"""The folds of `lamina.measures.resampling`, for steps that run a network. They are those of its cache's samples."""

import numpy as np

from lamina.data.source import Indices
from lamina.measures.resampling import deal
from lamina.tasks.examples import SplitExamples


class Folds:
    def __init__(self, examples: SplitExamples) -> None:
        split, self.ids = examples.split, examples.ids[examples.rows]
        running = split.summary.traits.predicts_next_token
        self.units = split.column("group")[examples.rows] if split.has("group") and not running else self.ids
        self.by_row = deal(self.units, running=running)

    def rows_of(self, sample_ids: Indices) -> Indices:
        """A window's id is that of its first token."""
        return np.searchsorted(self.ids, sample_ids, side="right") - 1
