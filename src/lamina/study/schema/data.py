"""`datasets.NAME`."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, model_validator

from lamina.registry import BUILTINS, DEFAULT_TASK, INPUTS, READERS, TASKS, traits_of
from lamina.study.schema.base import Count, Label, Natural, Settings, Several, Share, SplitName, Unordered, named_in
from lamina.traits import Traits

Column = str | Natural

COLUMNS = ("image", "audio", "text", "text_pair", "label")
"""The keys that name a column of some task."""
MISSING = frozenset({"", "nan", "n/a", "#n/a", "<na>", "null", "\\n", "#value!", "#ref!", "#name?", "#div/0!"})
"""In any case, these mark a missing value, unless they are declared as classes."""
PERHAPS_MISSING = frozenset({"NA", "None", "-", "–", "—", "--", "?"})
"""These are classes in some data sets: North America, or no finding."""
UNLABELLED = frozenset({"-1", "-99", "-100", "-999"})
"""Likewise among numbers."""
DEFAULT_VALIDATION_SHARE, DEFAULT_VALIDATION_ROWS = 0.1, 5_000


def _codec(name: str) -> str:
    try:
        b"a".decode(name, errors="ignore")
    except LookupError:
        raise ValueError(f"unknown encoding '{name}'; use one of Python's names, such as cp1251 or shift_jis") from None
    return codecs.lookup(name).name


def _without_nulls(given: Any) -> Any:
    """Mappings merge key by key, so null is how an axis takes a key away."""
    return {key: value for key, value in given.items() if value is not None} if isinstance(given, dict) else given


def _is_a_partition(coarse: dict[str, list[str]]) -> dict[str, list[str]]:
    if len(coarse) < 2:
        raise ValueError("needs at least two labels, each with its classes, as in {animal: [cat, dog], object: [ship]}")
    homes: dict[str, str] = {}
    for label, classes in coarse.items():
        for name in classes:
            if homes.setdefault(name, label) != label:
                raise ValueError(f"the class '{name}' is under both '{homes[name]}' and '{label}'; keep one")
    return coarse


def _is_a_range(ends: list[float]) -> list[float]:
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise ValueError("needs the value of black and then the higher one of white, as in [0, 4095]")
    return ends


_Coarse = Annotated[
    dict[Label, Annotated[Unordered[Label], Field(min_length=1)]],
    BeforeValidator(_without_nulls),
    AfterValidator(_is_a_partition),
]


class Split(Settings):
    """How to cut the splits that the data lacks out of `train`. Cuts are stratified, and the same for every seed."""

    validation: Natural | Share | Literal["default"] | None = None
    """A share, a number of rows, or 0. Unset, a run that trains holds out the `default`: a tenth, at most 5,000."""
    test: Natural | Share | Literal["default"] | None = None
    """A share, a number of rows, or that `default`."""
    group: Column | None = None
    """A column, such as a patient or a customer, whose rows with one value all go to one split. Sizes are then met as
    nearly as whole groups allow."""
    validation_from: Literal["train", "test"] = "train"
    """The split that gives up the validation rows. Rows cut from `test` are left out of its figures."""


class Dataset(Settings):
    """A data set: one of `builtin`, `files` and `hub`."""

    task: Annotated[str, named_in(TASKS)] = DEFAULT_TASK
    """What is predicted from what. It is never inferred: data that does not fit it is refused."""
    builtin: Annotated[str, named_in(BUILTINS)] | None = None
    """A data set that needs no download."""
    files: Annotated[dict[SplitName, Annotated[Several[str], Field(min_length=1)]], Field(min_length=1)] | None = None
    """For each split a path, a glob or a folder, or a list of them. Several files are joined in order, with `part-2`
    before `part-10`."""
    hub: Label | None = None
    """A data set on the Hugging Face Hub, as `id` or `id@revision`, or a folder in the Hub's layout. Its commit is
    recorded the first time, so name a newer one with `@`. Detection is not read from the Hub."""
    subset: Label | None = None
    """Which of a Hub data set's configurations to read, such as `sst2` of GLUE."""
    hub_splits: Annotated[dict[SplitName, Label], Field(min_length=1)] | None = None
    """For each split to use, its name on the Hub. Unset, splits are matched by name."""
    reader: Annotated[str, named_in(READERS)] | None = None
    """The plug-in that reads `files`. Unset, each file's format is recognised."""
    encoding: Annotated[str, AfterValidator(_codec)] | None = None
    """The encoding of text files, such as `cp1250`. Unset, it is found from their bytes. That can go wrong with very
    few accented letters, or with one stray byte in UTF-8, whose line `utf-8` then names."""
    header: bool | None = None
    """Whether CSV, TSV and Excel files start with the columns' names. Inferred where there is no doubt."""
    sheet: Label | dict[SplitName, Label] | None = None
    """The sheet to read in Excel workbooks, or one for each split. Needed if several hold a table."""
    image: Column | None = None
    """The column of images, by name or by index from 0. Unset, it is the only column of images or of their paths."""
    audio: Column | None = None
    """The column of audio clips, likewise."""
    text: Column | None = None
    """The column of texts or captions. Unset, it is `text`, `sentence` or `caption`, or the only one of sentences."""
    text_pair: Column | None = None
    """The column of each pair's second text. Inferred only if `text` is too. That takes usual names, such as `premise`
    and `hypothesis`, or two columns of sentences of which the first is a title."""
    label: Column | None = None
    """The column of labels. Unset, it is `label`, `labels`, `gold_label`, `class`, `target` or, for regression,
    `score`; or else the only one that looks like labels. TREC's files also have `fine_label`, and CIFAR-100's
    `coarse_label`."""
    unlabelled_train: bool = False
    """Read the train split without labels, and take the classes from the test split. Only shrinking can use it."""
    pixel_range: Annotated[list[FiniteFloat], AfterValidator(_is_a_range)] | None = None
    """The values of black and white in images of more than 8 bits, such as `[0, 4095]` for 12 bits in 16-bit files.
    Values beyond them are clipped, with a notice. It leaves alone 8-bit images, and files that state their own
    depth."""
    also_classes: Unordered[Label] = []
    """Labels that are classes, although they look like the mark of a missing one, such as `-1`, `NA` or `"null"`."""
    coarse: _Coarse | None = None
    """Labels to use in place of the data's own, each with the classes that it stands for. The rows stay the same. List
    every class once, as in `{animal: [cat, dog], object: [ship]}`. The new classes are in sorted order."""
    split: Split = Split()
    """How to cut missing splits."""
    limit: Annotated[dict[SplitName, Count], BeforeValidator(_without_nulls)] = {}
    """For each split, use only its first N rows after any cut, or those of each class if one would be lost. For
    language modelling, it counts windows."""
    max_length: Count | None = None
    """The most tokens of a text that a model is given; for language modelling, the length of a window."""
    max_seconds: Annotated[FiniteFloat, Field(gt=0)] | None = None
    """Read only so many seconds from the start of each audio clip. Unset, a clip that is too long is refused."""
    metrics: Unordered[Literal["f1", "matthews"]] = []
    """Metrics of classification to report beside accuracy."""
    positive: Label | None = None
    """Which of two classes F1 is of. Unset, it is the second."""

    @property
    def traits(self) -> Traits:
        return traits_of(self.task)

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if [self.builtin, self.files, self.hub].count(None) != 2:
            raise ValueError("give exactly one of `builtin`, `files` and `hub`")
        for key, source in {"subset": "hub", "hub_splits": "hub", "reader": "files", "sheet": "files"}.items():
            if getattr(self, key) is not None and getattr(self, source) is None:
                raise ValueError(f"`{key}` applies only with `{source}`; remove it")
        if self.hub_splits and len(set(self.hub_splits.values())) < len(self.hub_splits):
            raise ValueError("`hub_splits` uses one of the Hub's splits twice; cut it in two with `split`")
        return self

    @model_validator(mode="after")
    def _keys_fit_the_task(self) -> Self:
        given = [key for key in COLUMNS if getattr(self, key) is not None]
        if self.builtin and (given or self.task != DEFAULT_TASK or self.split.group is not None):
            raise ValueError(f"'{self.builtin}' is for {DEFAULT_TASK} and has no columns to name")
        unfit = [key for key in given if key not in self.traits.columns]
        if not self.traits.has_row_classes:
            unfit += [key for key in ("also_classes", "coarse", "metrics", "positive") if getattr(self, key)]
        if self.unlabelled_train and not (self.traits.has_row_labels and "test" in (self.files or ())):
            raise ValueError("`unlabelled_train` needs a task with one label a row, and `files` with a test split")
        if unfit and "task" not in self.model_fields_set:
            tasks = ", ".join(name for name, task in TASKS.entries.items() if set(given) <= set(task.columns))
            cure = f"set `task` to one of: {tasks}" if tasks else "remove it"
            raise ValueError(f"`{unfit[0]}` does not apply to {self.task}, the default task; {cure}")
        if unfit:
            raise ValueError(f"`{unfit[0]}` does not apply to {self.task}; remove it, or change `task`")
        return self

    def unused(self) -> set[str]:
        keys = set(COLUMNS) - set(self.traits.columns)
        for kind in INPUTS.entries.values():
            keys.update(() if kind.name in self.traits.inputs else kind.settings)
        if self.hub is None:
            keys |= {"hub", "subset", "hub_splits"}
        if self.builtin:
            keys |= {"reader", "encoding", "header", "pixel_range"}
        return keys | ({"encoding", "header"} if self.reader else set())
