"""The specs of the steps that run a model."""

from typing import Any, Literal

from pydantic import Field

from lamina.study.schema.base import AsGiven, Pooling, Spec
from lamina.study.schema.model import Model
from lamina.study.schema.run import Cache
from lamina.study.schema.train import WHOLE, RowChoice, Train


class PinnedSettings(AsGiven, Model):
    """A model's settings, with a digest in place of each path."""


class CacheOptions(AsGiven, Cache):
    pooling: Pooling | Literal["classifier", "projected"] = "readout"  # type: ignore[assignment]
    """An analysis may also ask for what the linear classifier reads, or for the space that two towers share."""


class SubjectSpec(Spec):
    """The network that a step loads. Its trained weights, if it has any, are among the step's inputs."""

    model: PinnedSettings
    seed: int | None
    commit: str | None = None
    reading: dict[str, Any] = {}
    """Further fields of `lamina.models.build.Origin`."""
    snapshot: int | None = None
    headless: bool = False
    """As it is before tuning, and only its features are read."""
    random: bool = False
    """A published architecture with random weights."""
    family: str | None = Field(None, exclude=True)

    def smoke(self, rows: int) -> dict[str, Any]:
        return {"snapshot": self.snapshot and 1}

    def uses(self) -> set[str]:
        return {self.family} if self.family else set()


class TrainSpec(SubjectSpec):
    train: Train


class CacheSpec(Spec):
    subject: SubjectSpec
    cache: CacheOptions
    trained_on: RowChoice = WHOLE
    """On the train split, the settings that pick the rows and labels that the run saw."""


class ReadoutSpec(Spec):
    """For a step that runs the network on the reported rows, and reads its inner layers as the run's cache does."""

    subject: SubjectSpec
    norm: bool = True


class SelectSpec(Spec):
    score: str


class Scoring(Spec):
    """The data set's settings that decide which metrics are computed."""

    metrics: list[str] = []
    positive: str | None = None
