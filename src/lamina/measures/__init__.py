"""Arrays in, numbers out. This package knows nothing of files, models or studies."""

from lamina.measures.caveats import MeasureWarning
from lamina.measures.engine import Survey, compare, profile, shuffled_baseline, survey
from lamina.measures.inference import Interval, bootstrap_interval, cosine_tracking, rank_correlation
from lamina.measures.options import Options
from lamina.measures.sources import ArraySource, Source, as_source

__all__ = [
    "ArraySource",
    "Interval",
    "MeasureWarning",
    "Options",
    "Source",
    "Survey",
    "as_source",
    "bootstrap_interval",
    "compare",
    "cosine_tracking",
    "profile",
    "rank_correlation",
    "shuffled_baseline",
    "survey",
]
