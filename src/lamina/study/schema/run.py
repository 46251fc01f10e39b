"""`run`: what every run starts from."""

from typing import Annotated, Any, Literal

from pydantic import Field

from lamina.study.schema.base import Count, Label, Natural, Pooling, Settings, SplitName, Unordered
from lamina.study.schema.train import Train

SEED_LIMIT = 2**32 - 1
"""torch's CPU generator reads only 32 bits of a seed."""


class AlsoCached(Settings):
    """A second feature from the same pass of the model, for `analyses.selection` on a split that is cached anyway."""

    pooling: Pooling = "mean"
    """That of `analyses.selection`."""
    max_rows: Count | None = None
    """Likewise."""


class Cache(Settings):
    """What is stored of each layer."""

    splits: Annotated[Unordered[SplitName], Field(min_length=1)] | None = None
    """The splits to cache and analyse. Unset: `test`, or else `validation`, or else `train`."""
    pooling: Pooling = "readout"
    """A sample's feature: what the readout reads, the mean over its tokens or patches, or the first or last token.
    The mean leaves out padding, special tokens, the class token and registers."""
    layers: Unordered[Natural] | None = None
    """Store the features of these layers only, and of the last. All layers are still scored, unless it is empty."""
    precision: Literal["float32", "float16"] = "float32"
    """Of the stored features. The model runs in its own `dtype` either way."""
    max_rows: Count | None = None
    """At most this many rows of each split: a stratified subset, a language model's first tokens, or tagged words."""
    skip_first: Natural = 0
    """For a language model, leave this many positions at the start of each window out of features and metrics."""
    norm: bool = True
    """False gives the inner layers to the head without the final norm, as Jiang, Zhou and Zhu did for GPT-2."""
    also: AlsoCached | None = None
    """Store what `analyses.selection` scores in the same pass, which spares it a pass of its own."""


class ScoredRows(Settings):
    """The cached rows that `analyses.selection` scores. All values share one cache, and the probe keeps its rows."""

    rows: Annotated[Count, Field(ge=4)] | None = None
    """At most this many, stratified. A subset holds every smaller one."""
    minority: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Leave rows out until the rarest class has this share of them. The other classes keep their proportions."""
    subset: Natural = 0
    """Which of the disjoint subsets of `rows` rows to take, from 0."""

    def smoke(self, rows: int) -> dict[str, Any]:
        return {
            "rows": self.rows and min(self.rows, rows),
            "minority": self.minority and max(self.minority, 0.2),
            "subset": 0,
        }

    def unused(self) -> set[str]:
        return set() if self.rows else {"subset"}


class Run(Settings):
    """What every run starts from. Any dotted path in here can be an axis of the grid."""

    dataset: Label | None = None
    """A name under `datasets`. May be left out if there is only one."""
    model: Label | None = None
    """A name under `models`. May be left out if there is only one."""
    seed: Annotated[Natural, Field(lt=SEED_LIMIT)] = 0
    """Decides the first weights, the order of batches and the augmentation."""
    train: Train | None = None
    """Absent or null: the model as it comes."""
    snapshot: Count | None = None
    """Study the weights as they were after this epoch, one of `train.snapshots`. Unset: those that training keeps. It
    is taken in mid-schedule, so it is not what a shorter training would end with."""
    test_on: Label | None = None
    """A second name under `datasets`, whose test rows are also reported on, as the split `shifted`. Without test rows,
    its validation rows are. Its texts are cut at `run.data.max_length`, or else at its own `max_length`, or else at the
    first set's."""
    cache: Cache = Cache()
    """What is stored of each layer."""
    selection: ScoredRows = ScoredRows()
    """The rows that `analyses.selection` scores."""
    model_args: dict[str, Any] = {}
    """Laid over the chosen model's `args`."""
    data: dict[str, Any] = {}
    """Laid over the chosen data set's settings."""
