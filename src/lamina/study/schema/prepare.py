"""The settings of a `prepare` step, as planning makes them and its job reads them."""

from dataclasses import replace
from typing import Any, Literal

from lamina.registry import DEFAULT_TASK, INPUTS, traits_of
from lamina.study.schema.base import Settings, Spec, SplitName
from lamina.study.schema.data import COLUMNS, Column
from lamina.traits import InputKind, Traits

CUT_ORDER: tuple[SplitName, ...] = ("test", "validation")
"""Test rows are cut first, so they are the same whether or not validation rows are held out."""
Size = int | float | Literal["default"]
"""A number of rows, a share of all rows, or `default`."""


class Source(Settings):
    """Where rows come from: `builtin`, `hub` or `hub_folder` with a `part`, or `files`. Paths are given as digests."""

    builtin: str | None = None
    hub: str | None = None
    commit: str | None = None
    hub_folder: str | None = None
    subset: str | None = None
    part: str | None = None
    files: str | None = None
    # A digest holds only a file's last suffix. Where more of its name or place can change the rows, these hold that.
    names: list[str] | None = None
    packed: list[str] = []
    sheet: str | None = None
    within: list[str] = []


class Reading(Settings):
    """The keys of `Dataset` that decide how a source is read. The job fills in the last three."""

    task: str = DEFAULT_TASK
    reader: str | None = None
    encoding: str | None = None
    header: bool | None = None
    image: Column | None = None
    audio: Column | None = None
    text: Column | None = None
    text_pair: Column | None = None
    label: Column | None = None
    pixel_range: list[float] | None = None
    max_length: int | None = None
    max_seconds: float | None = None
    unlabelled_train: bool = False
    """Set only for the rows that it applies to."""
    group: Column | None = None
    sheet: str | None = None
    also_classes: list[str] = []

    @property
    def traits(self) -> Traits:
        task = traits_of(self.task)
        if self.unlabelled_train:
            return replace(task, label=None, columns=tuple(role for role in task.columns if role != "label"))
        return task

    @property
    def kind(self) -> InputKind:
        """That of the task's first input."""
        return INPUTS.entries[self.traits.inputs[0]]

    @property
    def given(self) -> dict[str, str | int]:
        """The columns that the user chose, by role."""
        roles = (role for role in (*COLUMNS, "group") if not (role == "label" and self.unlabelled_train))
        return {role: key for role in roles if (key := getattr(self, role)) is not None}


class Prepare(Spec):
    split: SplitName
    source: Source
    reading: Reading
    cuts: dict[SplitName, Size] = {}
    group: Column | None = None
    classes_from: Source | None = None
    """The training data, or the test data if that has no labels, for a split that is not cut from it."""
    limit: int | None = None
    coarse: dict[str, list[str]] | None = None
    rows_id: str | None = None
    """With `coarse`, the id of the step that has the same rows without it."""
    also_classes: list[str] = []
    """It decides only whether a label is refused, never what the rows are, so it stays out of the id."""
    trial_rows: int | None = None
    """Only in a smoke test. About so many rows are kept, and the others are not even searched for copies."""

    def smoke(self, rows: int) -> dict[str, Any]:
        return {"trial_rows": rows}

    def uses(self) -> set[str]:
        return {self.reading.task}
