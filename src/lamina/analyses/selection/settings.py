"""`analyses.selection` and `analyses.probe`."""

from typing import Annotated

from pydantic import Field

from lamina.registry import SELECTION_SCORES
from lamina.study.schema.base import Count, Pooling, Settings, Spec, SplitName, Unordered, named_in
from lamina.study.schema.run import ScoredRows


class Selection(Settings):
    """Scores of how well each layer sets the classes apart. `run.selection` picks subsets of their rows."""

    scores: Annotated[Unordered[Annotated[str, named_in(SELECTION_SCORES)]], Field(min_length=1)] = ["variability"]
    """The scores to compute."""
    split: SplitName = "train"
    """The rows to compute them on. A best layer is named only from `train`."""
    pooling: Pooling | None = None
    """The feature to score, if not that of `run.cache`. NC3 and NC4 always take what the classifier reads."""
    max_rows: Count | None = None
    """Cache at most this many rows for them, stratified. `run.cache.max_rows` applies too."""
    probe: bool = True
    """Also fit a linear probe on each layer, and give each score's correlation with it."""


class Probe(Settings):
    """A linear probe on each layer. A model with no trained head, or no shared readout, gets one without asking."""

    max_rows: Count = 5_000
    """It is fitted on at most this many rows."""


class SelectionSpec(Spec):
    selection: Selection | None = None
    scored_rows: ScoredRows = ScoredRows()
    probe: Probe | None = None
    scores_also: bool = False
    """The input `selection` is the run's own cache, and holds the scored features as its second ones."""
