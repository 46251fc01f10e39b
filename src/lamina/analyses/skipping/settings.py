"""`analyses.skipping`."""

from lamina.study.schema.base import Settings
from lamina.study.specs import CacheSpec, Scoring


class Skipping(Settings):
    """The task's metrics with one block left out, for each block. It costs about L / 2 passes of the model."""


class SkipSpec(CacheSpec, Scoring):
    pass
