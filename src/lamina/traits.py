"""What is known of a task and of a kind of input without importing it. The records are in `lamina.registry`."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pkgutil import resolve_name
from typing import Any, Literal


@dataclass(frozen=True)
class Record:
    """An entry of a `Registry` that says more than where its code is. The registry fills in its name."""

    code: str
    _: KW_ONLY
    name: str = ""

    def load(self) -> Any:
        return resolve_name(self.code)


@dataclass(frozen=True, kw_only=True)
class InputKind(Record):
    """Its code is a subclass of `lamina.inputs.kind.Input`, which decodes, stores and batches it."""

    noun: str
    suffixes: tuple[str, ...]
    """Of the files that each hold one."""
    usual_format: str
    settings: tuple[str, ...]
    """The data set's keys that apply to it alone."""
    prepared_by: str = "preprocess"
    """The part of a `Network` that turns it into tensors."""
    in_cells: bool = False
    """Whether a table's cell is the input itself, and not a file or its name."""
    has_pixels: bool = False
    unread: tuple[str, ...] = ()
    """The suffixes of other formats that hold one, which are refused by name."""
    part_columns: tuple[str, ...] = ()
    """How the names begin of columns that say where in its file a row's part starts. Only whole files are read."""

    @property
    def is_tokenised(self) -> bool:
        return self.prepared_by == "tokenizer"


@dataclass(frozen=True, kw_only=True)
class Traits(Record):
    """A task. Its code is a subclass of `lamina.tasks.task.Task`."""

    formulas: str
    """The function behind `measure`. Its module imports no torch."""
    inputs: tuple[str, ...]
    """Names in `INPUTS`. The first gives a row its identity."""
    columns: tuple[str, ...]
    """Those that a study may name."""
    metrics: tuple[str, ...]
    """All that it may report, the main one first."""
    label: Literal["class", "number"] | None = None
    sample: Literal["row", "token", "word", "query"] = "row"
    """What one prediction is about."""
    head: str = "row"
    """What it needs among a family's `heads`."""
    saved_as: tuple[str, ...] = ()
    """How the names end of the classes of transformers that hold a head for it."""
    training: tuple[str, ...] = ()
    """Those that it takes of the settings and objectives of `train` that only some tasks take."""
    coco: Literal["instances", "captions"] | None = None
    """The kind of COCO file that can hold its rows."""
    batch_loss: str | None = None
    """What its loss is called, if that is no mean over rows, so that a batch cannot be divided."""

    def load(self) -> Any:
        return super().load()(self)

    def measure(
        self, scores: Mapping[str, Any], labels: Any, classes: int = 0, asked: Sequence[str] = (), positive: int = 1
    ) -> dict[str, Any]:
        """Each metric by layer. `asked` is the data set's `metrics`, and `positive` the class that F1 is of."""
        return dict(resolve_name(self.formulas)(scores, labels, classes, asked, positive))

    def input_of(self, model_args: Mapping[str, Any]) -> str:
        """The kind of input that the studied layers read."""
        return tower if (tower := model_args.get("tower", "")) in self.inputs else self.inputs[0]

    @property
    def main_metric(self) -> str:
        return self.metrics[0]

    def main_of(self, found: Container[str]) -> str:
        """The first of its metrics that these data have. Only tags that mark entities have an F1."""
        return next((name for name in self.metrics if name in found), self.main_metric)

    @property
    def higher_is_better(self) -> bool:
        return self.main_metric != "loss"

    @property
    def samples_are_rows(self) -> bool:
        return self.sample == "row"

    @property
    def scores_each_token(self) -> bool:
        return self.sample in ("token", "word")

    @property
    def has_tags(self) -> bool:
        """Whether a row is a sentence with a class for each word."""
        return self.sample == "word"

    @property
    def has_objects(self) -> bool:
        """Whether a row's labels are a set of boxes, and the layers hold queries for them."""
        return self.sample == "query"

    @property
    def has_classes(self) -> bool:
        """Of rows or of their parts."""
        return self.label == "class"

    @property
    def has_row_labels(self) -> bool:
        return self.samples_are_rows and self.label is not None

    @property
    def has_row_classes(self) -> bool:
        return self.samples_are_rows and self.has_classes

    @property
    def has_labelled_features(self) -> bool:
        """Whether each cached feature has a label of its own, which a probe can learn."""
        return (self.has_row_labels and not self.embeds) or self.has_tags

    @property
    def has_classed_features(self) -> bool:
        return self.has_labelled_features and self.has_classes

    @property
    def predicts_next_token(self) -> bool:
        """Its rows are then one running text."""
        return self.head == "next-token"

    @property
    def embeds(self) -> bool:
        """Whether the readout is a text's embedding, which needs no trained head, and a label is of two texts."""
        return self.head == "embedding"

    @property
    def has_two_towers(self) -> bool:
        return len(self.inputs) == 2

    @property
    def gives_probabilities(self) -> bool:
        """Whether a sample's prediction is one of some classes or tokens, and so right or wrong."""
        return "accuracy" in self.metrics

    @property
    def has_plain_output(self) -> bool:
        """Whether the readout is the prediction, with no boxes to decode and no partner to match."""
        return not (self.has_objects or self.has_two_towers)
