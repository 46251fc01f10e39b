"""`run`: what every run starts from."""

from typing import Annotated, Any

from pydantic import Field

from lamina.study.schema.base import Label, Natural, Settings, SplitName, Unordered
from lamina.study.schema.train import Train

SEED_LIMIT = 2**32 - 1
"""torch's CPU generator reads only 32 bits of a seed."""


class Cache(Settings):
    """What is stored of each layer."""

    splits: Annotated[Unordered[SplitName], Field(min_length=1)] | None = None
    """The splits to cache and analyse. Unset: `test`, or else `validation`, or else `train`."""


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
    cache: Cache = Cache()
    """What is stored of each layer."""
    model_args: dict[str, Any] = {}
    """Laid over the chosen model's `args`."""
    data: dict[str, Any] = {}
    """Laid over the chosen data set's settings."""
