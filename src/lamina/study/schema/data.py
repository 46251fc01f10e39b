"""`datasets.NAME`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from lamina.registry import BUILTINS, TASKS
from lamina.study.schema.base import Count, Natural, Settings, Several, Share, SplitName, Unordered, named_in

Column = str | Natural


class Split(Settings):
    """How to cut the splits that the data lacks out of `train`. Cuts are stratified, and the same for every seed."""

    validation: Natural | Share | None = None
    """A share, a number of rows, or 0 for none. Unset, a run that trains holds out a tenth, at most 5,000 rows."""
    test: Natural | Share | None = None
    """A share, or a number of rows."""


class Dataset(Settings):
    """A data set: one of `builtin` and `files`."""

    task: Annotated[str, named_in(TASKS)] = "image-classification"
    """What is predicted from what."""
    builtin: Annotated[str, named_in(BUILTINS)] | None = None
    """A data set that needs no download."""
    files: Annotated[dict[SplitName, Annotated[Several[str], Field(min_length=1)]], Field(min_length=1)] | None = None
    """For each split a path, a glob or a folder, or a list of them."""
    image: Column | None = None
    """The column of images, by name or by index from 0. Inferred where there is no doubt."""
    text: Column | None = None
    """The column of texts or captions, likewise."""
    text_pair: Column | None = None
    """The column of each pair's second text. Inferred only if `text` is too."""
    label: Column | None = None
    """The column of labels, likewise."""
    split: Split = Split()
    """How to cut missing splits."""
    limit: dict[SplitName, Count] = {}
    """For each split, use only its first N rows, after any cut; for language modelling, its first N windows."""
    max_length: Count | None = None
    """The most tokens of a text that a model is given; for language modelling, the length of a window."""
    metrics: Unordered[Literal["f1", "matthews"]] = []
    """Metrics of classification to report beside accuracy."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.builtin is None) == (self.files is None):
            raise ValueError("give exactly one of `builtin` and `files`")
        return self
