"""`analyses.similarity`."""

from typing import Annotated, Any

from pydantic import Field

from lamina.registry import MEASURES
from lamina.study.schema.base import Count, Positive, Settings, Spec, Unordered, named_in
from lamina.study.schema.pairs import Experiments, Pairs

NEED_EQUAL_WIDTHS = ("cosine", "cosine_raw")
_WHITENING = ("cca", "svcca", "pwcca")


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

    def smoke(self, rows: int) -> dict[str, Any]:
        """The forms of CCA need more samples than columns."""
        return {"measures": sorted({"cka" if name in _WHITENING else name for name in self.measures})}

    def unused(self) -> set[str]:
        of = {
            "batch_size": "cka_minibatch",
            "bandwidth": "cka_rbf",
            "neighbours": "mutual_knn",
            "variance_kept": "svcca",
        }
        return {key for key, measure in of.items() if measure not in self.measures}


class Similarity(MeasureOptions):
    """Similarity between all pairs of layers."""

    pairs: Experiments[Pairs] = []
    """Also between the layers of two runs. Without `top`, each pair is taken once."""

    def options(self) -> MeasureOptions:
        return MeasureOptions(**self.model_dump(exclude={"pairs"}))


class SimilaritySpec(Spec):
    similarity: MeasureOptions | None = None


class CompareSpec(Spec):
    similarity: MeasureOptions
    split: str
