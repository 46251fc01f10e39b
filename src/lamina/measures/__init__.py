"""Arrays in, numbers out. This package knows nothing of files, models or studies."""

from lamina.measures.caveats import MeasureWarning
from lamina.measures.engine import compare
from lamina.measures.sources import ArraySource, Source, as_source

__all__ = ["ArraySource", "MeasureWarning", "Source", "as_source", "compare"]
