"""What a family is given, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from lamina.errors import InputError
from lamina.models.layered import Inputs, LayeredModel
from lamina.models.precision import HALVES, dtype_name
from lamina.models.preprocess import ImagePreprocess, Preprocess
from lamina.models.tokens import Tokenizer
from lamina.registry import DEFAULT_TASK, traits_of
from lamina.study.places import Place
from lamina.study.schema.model import Model
from lamina.traits import Traits


@dataclass(frozen=True)
class Shape:
    """What the data decides about a model."""

    classes: list[str]
    channels: int
    image_size: list[int] | None
    task: str = DEFAULT_TASK

    @property
    def traits(self) -> Traits:
        return traits_of(self.task)

    @property
    def outputs(self) -> list[str]:
        """The names of a new head's outputs."""
        return ["value"] if self.traits.label == "number" else self.classes


@dataclass(frozen=True)
class Origin:
    """Where a model's files are."""

    locate: Callable[[str], Path] = Path
    """From what the settings hold for `weights` or a local `hf`, which in a plan is a digest, to the path."""
    commit: str | None = None
    """That of its Hub repository, if it has one."""
    adapter_commit: str | None = None
    adapter_config: str | None = None
    """The adapter_config.json beside `weights`."""
    sentences: Sequence[Any] | None = None
    """The name and commit of the sentence-transformers folder whose modules read the model out."""
    pooling: str | None = None
    """How tokens become an embedding, if the study chooses that."""
    code_commits: Mapping[str, str] = field(default_factory=dict)
    """For each other repository that holds code of the model's."""
    numbered_folders: bool = False
    """Whether the data's classes are folders whose order as text is not their order as numbers."""
    head: Sequence[str] = ()
    """What is unusual about the published head. It only sets apart the ids of the runs that this affects."""

    def place(self, name: str, commit: str | None) -> Place:
        return Place.on_hub(name, commit) if commit else Place(str(self.locate(name)))


@dataclass(frozen=True)
class Blueprint:
    """A family is a function from this to a `Network`. Checkpoints, class matching and the self-check come after."""

    settings: Model
    shape: Shape
    origin: Origin = Origin()
    fetch: bool = False
    """Whether to load the published weights. They are not needed if others will replace them."""
    trains: bool = False
    dtype: torch.dtype = torch.float32
    """What the settings' `dtype` comes to. A family that builds in float32 all the same is converted afterwards."""

    @property
    def places(self) -> list[Place]:
        """That of `adapter`, if there is one, and then that of `hf`."""
        named = ((self.settings.adapter, self.origin.adapter_commit), (self.settings.hf, self.origin.commit))
        return [self.origin.place(name, commit) for name, commit in named if name]

    @property
    def args(self) -> dict[str, Any]:
        return dict(self.settings.args)

    @property
    def name(self) -> str:
        """What the model goes by; for `hf`, what transformers loads it from."""
        if self.settings.hf and not self.origin.commit:
            return str(self.origin.locate(self.settings.hf))
        return str(self.settings.hf or self.settings.timm or self.settings.family).partition("@")[0]


@dataclass(frozen=True)
class Network:
    """A model with all that is needed to use it."""

    model: LayeredModel
    preprocess: Preprocess | None
    """For images; None if it takes none."""
    shape: Shape
    has_trained_head: bool = False
    tokenizer: Tokenizer | None = None
    outputs: list[str] = field(default_factory=list)
    """The names of the head's outputs. Once built, the data's classes come first, in the data's order."""
    note: str = ""
    """Anything more that the report should say of the preprocessing."""
    own_head: bool = False
    """Whether the head's weights are the user's, and came without names for its outputs."""
    unfilled: Sequence[str] = ()
    """The head's weights that no file has given."""
    corpora: Sequence[Path] = ()
    """The results of the `tokenise` steps that this job waited for."""

    def example(self) -> Inputs:
        """A small batch, for checking the model."""
        return {name: value for part in self._parts() for name, value in part.example().items()}

    def describe(self) -> str:
        """The preprocessing, in words."""
        runs = [f"The model runs in {dtype_name(self.model.dtype)}."] if self.model.dtype in HALVES else []
        return " ".join([*(part.describe() for part in self._parts()), *runs, self.note]).strip()

    def _parts(self) -> list[Preprocess | Tokenizer]:
        return [part for part in (self.preprocess, self.tokenizer) if part is not None]


def from_scratch(blueprint: Blueprint) -> ImagePreprocess:
    """For a family with no published weights, and so with no size of its own."""
    shape, settings = blueprint.shape, blueprint.settings.preprocess
    if not (size := settings.height_and_width or shape.image_size):
        raise InputError("the images differ in size, and a batch takes only one; set `preprocess.size`")
    return ImagePreprocess((size[0], size[1]), shape.channels).overridden(settings)
