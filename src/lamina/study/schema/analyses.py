"""`analyses`."""

from typing import Annotated, Any

from pydantic import Field, model_validator

from lamina.registry import LAYER_MEASURES, MEASURES, SELECTION_SCORES
from lamina.study.schema.base import Count, Positive, Settings, Share, SplitName, Unordered, named_in
from lamina.study.schema.exits import Exits, Generation, Speculation
from lamina.study.schema.pairs import Experiments, Pairs
from lamina.study.schema.run import Pooling
from lamina.study.schema.stitching import Stitching


class Depth(Settings):
    """How deep the task needs the network to be."""

    epsilon: Share = 0.1
    """`effective_depth` is the first layer with accuracy at least 1 - epsilon, or else the last layer."""
    tolerance: Share = 0.01
    """`effective_depth_relative` is the first layer whose accuracy is within this of the last layer's."""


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


class MeasureOptions(Settings):
    """What one matrix of similarities depends on, beside its features."""

    measures: Annotated[Unordered[Annotated[str, named_in(MEASURES)]], Field(min_length=1)] = ["cka", "cosine"]
    """The measures to compute. `cka` brings `cka_debiased` with it, which the report draws in its place."""
    baseline: bool = False
    """Also compute each with the samples paired at random, which is what chance gives."""
    subsample: Annotated[Count, Field(ge=4)] | None = 2000
    """The most rows for a measure that needs all pairs of samples, or for your own; null for all."""
    batch_size: Annotated[Count, Field(ge=4)] = 256
    """The rows in a batch of minibatch CKA."""
    bandwidth: Positive = 0.5
    """RBF CKA's σ, as a multiple of the median distance."""
    neighbours: Count = 10
    """The k of mutual k-nearest neighbours."""
    variance_kept: Annotated[float, Field(gt=0, le=1)] = 0.99
    """The share of each layer's variance that SVCCA keeps."""


class Similarity(MeasureOptions):
    """Similarity between all pairs of layers."""

    pairs: Experiments[Pairs] = []
    """Also between the layers of two runs. Without `top`, each pair is taken once."""

    def options(self) -> dict[str, Any]:
        return {key: value for key, value in self.identity().items() if key != "pairs"}


class Profile(Settings):
    """Measures of each layer on its own, or against the layer before."""

    measures: Annotated[Unordered[Annotated[str, named_in(LAYER_MEASURES)]], Field(min_length=1)] = [
        "angular_distance",
        "block_influence",
        "effective_rank",
        "line_distance",
        "matrix_entropy",
        "update_size",
    ]
    """The measures to compute."""


class Skipping(Settings):
    """The task's metrics with one block left out, for each block. It costs about L / 2 passes of the model."""


class Analyses(Settings):
    """Layer-wise accuracy, loss, saturation, and the cosine and CKA to the last layer need no entry here."""

    similarity: Similarity | None = None
    """Similarity between all pairs of layers."""
    profile: Profile | None = None
    """Measures of each layer."""
    skipping: Skipping | None = None
    """What leaving out each block costs."""
    depth: Depth = Depth()
    """The thresholds of effective depth."""
    selection: Selection | None = None
    """Scores for choosing a layer."""
    probe: Probe | None = None
    """Linear probes for every run."""
    stitching: Experiments[Stitching] = []
    """Stitching experiments."""
    exits: Exits | None = None
    """Early exit."""
    generation: Generation | None = None
    """Text from each layer of a language model."""
    speculation: Speculation | None = None
    """Self-speculative decoding."""

    @model_validator(mode="before")
    @classmethod
    def _bare_key_means_defaults(cls, values: Any) -> Any:
        """A bare key, or `true`, asks for an analysis with its defaults; `false` switches it off."""
        if not isinstance(values, dict):
            return values
        return {key: {} if v is None or v is True else v for key, v in values.items() if v is not False}
