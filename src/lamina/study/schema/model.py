"""`models.NAME`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from lamina.study.architectures import FAMILIES, timm_family
from lamina.study.schema.base import Count, Label, Positive, Settings, Several, Unordered, named_in


class Preprocessing(Settings):
    """Changes to how images reach the model. What is unset comes from the model, or from scratch from the data."""

    size: Annotated[Several[Count], Field(min_length=1, max_length=2)] | None = None
    """The side of the input, or its height and width; for DETR, the shorter side. For an `hf` model, any of `size`,
    `crop` and `interpolation` replaces all of its own resizing, and the others are its input size, 1 and bicubic."""
    crop: Annotated[float, Field(gt=0, le=1)] | None = None
    """The share of the resized image's side that the central crop keeps, such as 0.875."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] | None = None
    """How images are resized."""
    mean: Annotated[Several[float], Field(min_length=1)] | None = None
    """Taken from pixels that have been scaled to [0, 1]: one value, or one for each channel."""
    std: Annotated[Several[Positive], Field(min_length=1)] | None = None
    """What pixels are then divided by, likewise."""
    prompt: str | None = None
    """For CLIP's zero-shot classes: a sentence with `{}` for the class's name. Unset: `a photo of a {}.`"""

    @field_validator("prompt")
    @classmethod
    def _has_a_gap(cls, prompt: str | None) -> str | None:
        if prompt is not None and "{}" not in prompt:
            raise ValueError("needs `{}` where the class's name goes")
        return prompt

    @property
    def height_and_width(self) -> tuple[int, int] | None:
        return (self.size[0], self.size[-1]) if self.size else None


class Model(Settings):
    """A network. Its class count and, from scratch, its image size and channels come from the data."""

    family: Annotated[str, named_in(FAMILIES)] | None = None
    """`mlp`, `myrtle`, `resnet164`, or a plug-in that builds your own. Otherwise it follows from `timm` or `hf`."""
    timm: str | None = None
    """The name of a timm architecture, with or without the tag of its weights."""
    hf: str | None = None
    """A model for transformers: a Hub id, `id@revision`, or a folder."""
    pretrained: bool = True
    """Start from the published weights, input size and preprocessing."""
    weights: Annotated[Several[str], Field(min_length=1)] | None = None
    """A checkpoint of your own, in place of the published weights. A glob or a list becomes the axis `weights`.
    If peft had wrapped the model, its adapter_config.json must lie beside the file."""
    weights_key: Label | None = None
    """Which copy in a checkpoint to load, such as `model_ema` or `teacher`. Unset: the one that is no average."""
    ignore_weights: Unordered[Label] | None = None
    """Modules in the checkpoint or folder that have no part in the model's output, and that lamina does not know."""
    adapter: Label | Literal[False] | None = None
    """A PEFT adapter to merge in: a subfolder of `hf`, a folder or a Hub id; false for none. Unset: the one in `hf`.
    An adapter alone names its base, and a relative path to that may start from the study or from above the adapter."""
    head: (
        Literal["by-name", "by-index", "text-order", "numeric-order", "new"]
        | Annotated[list[Label], Field(min_length=1)]
        | Annotated[dict[Label, Label], Field(min_length=1)]
    ) = "by-name"
    """How a trained head's outputs meet the data's classes; or the data's names for all or some; `new` drops it."""
    dtype: Literal["float32", "bfloat16", "float16", "auto"] = "float32"
    """The precision that it runs in; `auto` is that of its files. Statistics, and runs that train, use float32."""
    trust_remote_code: bool = False
    """Run the Python code that comes with `hf`. It can do all that you can, so read it first. It counts in the id."""
    preprocess: Preprocessing = Preprocessing()
    """Changes to the model's own preprocessing."""
    args: dict[str, Any] = {}
    """Passed to the constructor, or laid over the configuration."""

    @field_validator("timm")
    @classmethod
    def _is_supported(cls, name: str | None, info: ValidationInfo) -> str | None:
        if name is not None and not info.data.get("family"):
            timm_family(name)
        return name

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.timm and self.hf:
            raise ValueError("give `timm` or `hf`, not both")
        if not (self.timm or self.hf or self.family):
            raise ValueError("give `timm`, `hf` or `family`")
        if self.adapter and not (self.published or self.weights):
            raise ValueError(
                "`adapter` needs the weights that it was trained on; give `weights`, or `pretrained: true`"
            )
        if self.weights_key and not (self.weights or self.hf):
            raise ValueError("`weights_key` chooses within a checkpoint; give `weights`, or remove it")
        return self

    @property
    def published(self) -> bool:
        """Whether it is the model as published, though `weights` may replace the values."""
        return self.pretrained and bool(self.timm or self.hf)

    def unused(self) -> set[str]:
        without_source = set() if self.timm or self.hf else {"pretrained"}
        without_source |= set() if self.hf else {"trust_remote_code"}
        return without_source | (set() if self.published or self.weights else {"head"})
