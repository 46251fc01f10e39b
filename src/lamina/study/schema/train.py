"""`run.train`."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from lamina.errors import suggest
from lamina.registry import AUGMENTATIONS, OBJECTIVES, WEIGHTINGS
from lamina.study.dotted import flatten, merged, nest
from lamina.study.schema.base import (
    SMOKE_STEPS,
    Count,
    Natural,
    Positive,
    Settings,
    Several,
    Share,
    Unordered,
    named_in,
)
from lamina.study.schema.tuning import FULL, Adapters, Layers, Select, needs_best

_WEIGHTS = {"weighting", "steepness"}
_SHIFTS = {"last_share", "ramp"}
_ALIGNED = {*_WEIGHTS, *_SHIFTS, "estimator", "distillation"}
_READ_BY = {
    "standard": set(),
    "aligned": _ALIGNED,
    "alternating": _ALIGNED,
    "per-layer": _ALIGNED,
    "cosine": {*_WEIGHTS, "cosine_weight"},
    "simclr": {"temperature"},
}
"""The settings that each objective reads. A plug-in gets the weights, and so reads all that shapes them."""
_SOURCE_KEYS = ("dataset", "data", "seed", "train")


def _not_all_zero(weights: list[float]) -> list[float]:
    if not any(weights):
        raise ValueError("at least one layer's weight must be above 0")
    return weights


_Weights = Annotated[list[Annotated[float, Field(ge=0)]], AfterValidator(_not_all_zero)]
_Inside = Annotated[float, Field(gt=0, lt=1)]


class Train(Settings):
    """How a run is trained. Give one of `epochs` and `steps`."""

    objective: Annotated[str, named_in(OBJECTIVES)] = "standard"
    """The loss that training minimises; see [training.md](training.md#objectives)."""
    weighting: Annotated[str, named_in(WEIGHTINGS)] | _Weights = "linear"
    """The layers' weights in the loss. That of layer l is in proportion to l (`linear`), 1 (`uniform`), l ^ `steepness`
    (`power`), `steepness` ^ l (`exponential`), or its entry in a list such as `[0, 0, 1, 3]`."""
    steepness: Positive = 2.0
    """The exponent of `power` weights, or the ratio between neighbouring `exponential` ones."""
    estimator: Literal["exact", "sampled"] = "exact"
    """For a language model, `sampled` reads each token at one layer drawn by weight, for one pass of the head."""
    last_share: Share = 0.0
    """The share of all weight that goes to the last layer before `weighting` divides the rest."""
    ramp: Literal["up", "down"] | None = None
    """The inner layers' weights rise from zero over the training, or fall to it; the last layer has the rest. They
    change in a straight line with the step."""
    distillation: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The share of an inner layer's target that is the last layer's prediction and not the label. The prediction is
    taken at temperature 1, and gets no gradient. It costs one more pass of the head for each inner layer."""
    cosine_weight: Positive = 1.0
    """β, the factor on the regulariser of the `cosine` objective. Its features are not centred, and the last layer's
    get a gradient too."""
    temperature: Positive = 0.5
    """τ, by which `simclr` divides the cosines between views."""
    layers: Layers = FULL
    """[bottom, top, head]: tune these blocks only, and drop those above the head. Or a name, such as `top-3`."""
    select: Select = Select()
    """How `best` in `layers` is found."""
    adapters: Adapters | None = None
    """Tune adapters, and not the blocks' own weights. ViTs, text encoders and language models take them. They usually
    want a higher `lr`, and such a run cannot be a `start_from`."""
    samples: Count | None = None
    """Train on this many rows: a stratified subset, which holds every smaller one. An epoch is a pass over the subset,
    so give `steps` to train every size for as long. Figures on the `train` split are of the rows and labels that the
    run saw, but a probe is fitted on the whole split."""
    subset: Natural = 0
    """Which of the disjoint subsets of `samples` rows, from 0."""
    label_noise: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The share of training rows whose label is replaced, once, by a class drawn at random. Some draws are right by
    chance, and held-out labels stay true."""
    sample_seed: Annotated[Natural, Field(lt=2**32)] = 0
    """Decides the rows of `samples` and the labels of `label_noise`, which do not depend on `seed`."""
    epochs: Count | None = None
    """Passes over the training rows; 10 if neither this nor `steps` is given."""
    steps: Count | None = None
    """Optimiser steps."""
    batch_size: Count = 64
    """Rows in one step, over all passes and all GPUs."""
    accumulate: Count = 1
    """Divide each step's `batch_size` rows into this many passes through the model, to save memory."""
    optimizer: Literal["adamw", "sgd"] = "adamw"
    """SGD has momentum 0.9."""
    lr: Positive = 1e-3
    """The peak learning rate."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.01
    """Applied to weight matrices, not to biases, norms or learnt tokens."""
    schedule: Literal["cosine", "linear", "step", "constant"] = "cosine"
    """How the rate falls after the warm-up."""
    drops: Annotated[Several[_Inside], Field(min_length=1), AfterValidator(sorted)] = [0.5, 0.75]
    """The shares of all steps after which the `step` schedule divides the rate by ten."""
    warmup: Share = 0.1
    """The share of steps over which the rate rises from zero."""
    clip: Positive | None = 1.0
    """The largest gradient norm; null for no clipping."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the forward pass; weights stay float32. `auto` is bfloat16 on a GPU that has it, and float32 elsewhere."""
    label_smoothing: Share = 0.0
    """The share of each label that is spread evenly over all classes or words. Validation and test losses are never
    smoothed."""
    augment: Unordered[Annotated[str, named_in(AUGMENTATIONS)]] = []
    """Random changes to each training image, after preprocessing and in this order: `colour` (SimCLR's jitter at half
    strength), `crop` (a shift by up to an eighth), `flip`, `randaugment` (2 of torchvision's operations at magnitude 9
    of 30), `rotate` (up to 15°) and `zoom` (a resized crop of a fifth of the area or more)."""
    mixup: Annotated[float, Field(ge=0)] = 0.0
    """α of mixup, which blends pairs of images and their labels in shares drawn from Beta(α, α); 0 for none."""
    validate_every: Count | None = None
    """Steps between validations, which otherwise end each epoch. The last step is always validated. `simclr` validates
    only then, at snapshots, and as this asks."""
    keep: Literal["last", "best"] = "last"
    """`best` keeps the weights of the validation with the last layer's best main metric, and among equals its lowest
    loss. The run must then be reported on test rows."""
    patience: Count | None = None
    """Stop once the validation score has levelled off: after this many validations in a row that `keep: best` would
    not keep. `epochs` or `steps` is then the limit, and a notice says if it came first. The schedule still spans that
    limit, so this goes best with `schedule: constant`."""
    snapshots: Unordered[Count] = []
    """Also store the weights after these epochs, for `run.snapshot`. Changing the list trains again, so name every
    epoch that you may want."""
    start_from: Annotated[dict[str, Any], Field(min_length=1)] | None = None
    """Start from the weights of the run that is this one but for these settings of `run`, such as `dataset`. It may set
    `dataset`, `data`, `seed` and `train`. The source shares all else with this run, except `layers`, `adapters`,
    `frozen_layers`, `frozen_last`, `snapshots`, and `data` between two data sets. Classes that are only numbers keep
    their classifier only within the same files, and a `per-layer` source passes on its last one."""
    frozen_layers: Natural | None = None
    """Take only the embedding and this many blocks from `start_from`, and keep them frozen. The rest starts anew."""
    frozen_last: Natural = 0
    """With `frozen_layers`, take and freeze this many of the last blocks too, as in the freeze training of Bansal et
    al. The blocks between them start anew. So does the readout, which is lamina's choice."""

    @field_validator("start_from")
    @classmethod
    def _nested(cls, changes: dict[str, Any] | None) -> dict[str, Any] | None:
        """Only the first part of each key is checked: the rest is with the run that it leads to."""
        nested: dict[str, Any] = {}
        for dotted, value in flatten(changes or {}).items():
            if (key := dotted.partition(".")[0]) not in _SOURCE_KEYS:
                raise ValueError(f"the two runs cannot differ in '{key}'; {suggest(key, _SOURCE_KEYS)}")
            nested = merged(nested, nest(dotted, value))
        return nested or None

    @model_validator(mode="before")
    @classmethod
    def _ten_epochs_unless_told(cls, values: Any) -> Any:
        untold = isinstance(values, dict) and values.get("epochs") is None and values.get("steps") is None
        return values | {"epochs": 10} if untold else values

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.epochs and self.steps:
            raise ValueError("give `epochs` or `steps`, not both; set the other to null")
        if self.accumulate > self.batch_size:
            raise ValueError("`accumulate` divides the `batch_size` rows of a step, and cannot be more than it")
        if self.mixup and self.batch_size == 1:
            raise ValueError("`mixup` blends pairs of rows; raise `batch_size`")
        if self.objective == "per-layer" and self.estimator == "sampled":
            raise ValueError("`estimator: sampled` needs one classifier for all layers; use `exact` with `per-layer`")
        if self.objective == "simclr" and (self.accumulate > 1 or self.batch_size == 1):
            raise ValueError("`simclr` compares the rows of a batch; give it several, and remove `accumulate`")
        if self.epochs and max(self.snapshots, default=0) > self.epochs:
            raise ValueError(f"`snapshots` asks for epoch {max(self.snapshots)} of {self.epochs}; raise `epochs`")
        if self.snapshots and self.keep == "best":
            raise ValueError("`snapshots` and `keep: best` both choose an epoch; remove one")
        if self.subset and not self.samples:
            raise ValueError("`subset` numbers the subsets of `samples` rows; set `samples`")
        return self

    @model_validator(mode="after")
    def _stops_in_one_way(self) -> Self:
        if self.patience and self.keep != "best":
            raise ValueError("`patience` trains on past the best validation; add `keep: best` to return to it")
        return self

    @model_validator(mode="after")
    def _tunes_in_one_way(self) -> Self:
        if self.frozen_last and self.frozen_layers is None:
            raise ValueError("`frozen_last` adds to `frozen_layers`; set that too, to 0 for the embedding alone")
        if self.frozen_layers is not None and (self.layers != FULL or self.adapters):
            raise ValueError("`frozen_layers` trains all that is above them; remove `layers` and `adapters`")
        if self.selects and (self.label_noise or (self.samples and (self.subset or self.sample_seed))):
            problem = "`best` is found with the true labels of the first subset, which this run does not train on"
            raise ValueError(
                f"{problem}; give `layers` in numbers, or remove `label_noise`, `subset` and `sample_seed`"
            )
        return self

    @property
    def reads_inner_layers(self) -> bool:
        return self.objective in ("aligned", "alternating", "cosine", "per-layer")

    @property
    def selects(self) -> bool:
        """Whether a `select` step must come first."""
        return needs_best(self.layers)

    def row_choice(self, *, labels: bool = True) -> "RowChoice":
        """The settings that pick its rows, and its `labels`. `WHOLE` for the whole split as it is."""
        keys = {"samples", "subset", "sample_seed", *(["label_noise"] if labels else [])}
        matters = self.samples or (labels and self.label_noise)
        return RowChoice(**self.model_dump(include=keys, exclude_defaults=True)) if matters else WHOLE

    def smoke(self, rows: int) -> dict[str, Any]:
        length: dict[str, Any] = (
            {"epochs": 1, "steps": None, "snapshots": [1]} if self.snapshots else {"epochs": None, "steps": SMOKE_STEPS}
        )
        subset = min(self.subset, 1)
        length |= {"patience": None}
        return length | {"samples": self.samples and min(self.samples, rows // (subset + 1)), "subset": subset}

    def unused(self) -> set[str]:
        keys = {*_ALIGNED, "cosine_weight", "temperature"} - _READ_BY.get(self.objective, {*_WEIGHTS, *_SHIFTS})
        if self.weighting not in ("power", "exponential"):
            keys.add("steepness")
        if self.objective == "simclr":
            keys |= {"augment", "mixup", "label_smoothing"}
        if not self.selects:
            keys.add("select")
        if not (self.samples or self.label_noise):
            keys.add("sample_seed")
        return keys if self.schedule == "step" else keys | {"drops"}

    def identity(self) -> dict[str, Any]:
        """`start_from` and `select` enter an id as the inputs that they lead to. The first holds the study's labels."""
        return {key: value for key, value in super().identity().items() if key not in ("start_from", "select")}


class RowChoice(Train):
    """A training's settings, of which only those that pick its rows and labels count."""

    def identity(self) -> dict[str, Any]:
        return self.model_dump(include={"samples", "subset", "sample_seed", "label_noise"}, exclude_defaults=True)


WHOLE = RowChoice()
