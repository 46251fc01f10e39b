"""Names that a study may use, each with the `module:function` behind it.

The tables hold strings and records, so that checking a study imports none of the code.
"""

import contextlib
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any, Generic, TypeVar

from lamina.errors import InputError, suggest
from lamina.traits import InputKind, Record, Traits

E = TypeVar("E", bound=str | Record)

Code = str | Callable[..., Any]
"""A function or a class, or a reference to one, so that naming it imports nothing."""


def resolve(code: Code) -> Any:
    """The object that `module:name`, or in a job a plug-in's name, refers to."""
    if not isinstance(code, str):
        return code
    if plugin := PLUGIN.fullmatch(code):
        return _plugin_loader.get()(plugin["digest"], plugin["function"])
    return resolve_name(code)


PLUGIN = re.compile(r"(?P<function>\w+)@(?P<digest>[0-9a-f]{16})")
"""How settings name a user's own function: by its file's content, so that neither its label nor its path is in ids."""

_plugin_loader: ContextVar[Callable[[str, str], Any]] = ContextVar("plugin_loader")


@contextlib.contextmanager
def loading_plugins(loader: Callable[[str, str], Any]) -> Iterator[None]:
    """Within this, registries find plug-ins through `loader(digest, function)`."""
    token = _plugin_loader.set(loader)
    try:
        yield
    finally:
        _plugin_loader.reset(token)


@dataclass(frozen=True)
class Registry(Generic[E]):
    """One kind of named thing."""

    noun: str
    entries: dict[str, E]
    takes_plugins: bool = False

    def __post_init__(self) -> None:
        for name, entry in self.entries.items():
            if isinstance(entry, Record):
                self.entries[name] = replace(entry, name=name)

    def check(self, name: str) -> str:
        if name not in self.entries:
            raise InputError(f"unknown {self.noun} '{name}'; {suggest(name, self.entries)}")
        return name

    def load(self, name: str) -> Any:
        if PLUGIN.fullmatch(name) and _plugin_loader.get(None):
            return resolve(name)
        entry = self.entries[self.check(name)]
        return entry.load() if isinstance(entry, Record) else resolve(str(entry))


LAYER_MEASURES = Registry(
    "per-layer measure",
    {
        "block_influence": "lamina.measures.formulas.depth:block_influence",
        "angular_distance": "lamina.measures.formulas.depth:angular_distance",
        "update_size": "lamina.measures.formulas.depth:update_size",
        "line_distance": "lamina.measures.formulas.depth:line_distance",
        "matrix_entropy": "lamina.measures.formulas.spectral:matrix_entropy",
        "matrix_entropy_raw": "lamina.measures.formulas.spectral:matrix_entropy_raw",
        "effective_rank": "lamina.measures.formulas.spectral:effective_rank",
    },
    takes_plugins=True,
)

MEASURES = Registry(
    "measure",
    {
        "cosine": "lamina.measures.formulas.cosine:cosine",
        "cosine_raw": "lamina.measures.formulas.cosine:cosine_raw",
        "cka": "lamina.measures.formulas.cka:cka",
        "cka_debiased": "lamina.measures.formulas.cka:cka_debiased",
        "cka_minibatch": "lamina.measures.formulas.cka:cka_minibatch",
        "cca": "lamina.measures.formulas.cca:cca",
        "svcca": "lamina.measures.formulas.cca:svcca",
        "pwcca": "lamina.measures.formulas.cca:pwcca",
        "procrustes": "lamina.measures.formulas.cca:procrustes",
        "cka_rbf": "lamina.measures.formulas.relational:cka_rbf",
        "rsa": "lamina.measures.formulas.relational:rsa",
        "mutual_knn": "lamina.measures.formulas.relational:mutual_knn",
        "cka_deconfounded": "lamina.measures.formulas.relational:cka_deconfounded",
        "rsa_deconfounded": "lamina.measures.formulas.relational:rsa_deconfounded",
    },
    takes_plugins=True,
)

INPUTS = Registry(
    "kind of input",
    {
        "image": InputKind(
            "lamina.inputs.image:Images",
            noun="images",
            suffixes=tuple(".avif .bmp .gif .jfif .jpeg .jpg .pgm .png .ppm .tif .tiff .webp".split()),  # noqa: SIM905
            usual_format="PNG or JPEG",
            settings=("pixel_range",),
            has_pixels=True,
            unread=tuple(".arw .cr2 .cr3 .dcm .dng .exr .heic .heif .jxl .nef .nii .npy .svg".split()),  # noqa: SIM905
        ),
        "text": InputKind(
            "lamina.inputs.text:Texts",
            noun="text",
            suffixes=(".txt",),
            usual_format="a .txt file",
            settings=("max_length",),
            prepared_by="tokenizer",
            in_cells=True,
        ),
        "audio": InputKind(
            "lamina.inputs.audio:Clips",
            noun="audio",
            suffixes=(".flac", ".wav"),
            usual_format="WAV or FLAC",
            settings=("max_seconds",),
            unread=(".aac", ".aif", ".aiff", ".m4a", ".mp3", ".ogg", ".opus", ".sph", ".webm", ".wma"),
            part_columns=("start", "begin", "onset", "offset"),
        ),
    },
)

TASKS = Registry(
    "task",
    {
        "image-classification": Traits(
            "lamina.tasks.classification:Classification",
            formulas="lamina.tasks.metrics:of_predictions",
            inputs=("image",),
            columns=("image", "label"),
            metrics=("accuracy", "loss", "f1", "matthews"),
            label="class",
            saved_as=("ForImageClassification", "CLIPModel"),
            training=("augment", "distillation", "label_smoothing", "label_noise", "mixup", "simclr"),
        ),
        "text-classification": Traits(
            "lamina.tasks.classification:Classification",
            formulas="lamina.tasks.metrics:of_predictions",
            inputs=("text",),
            columns=("text", "text_pair", "label"),
            metrics=("accuracy", "loss", "f1", "matthews"),
            label="class",
            saved_as=("ForSequenceClassification",),
            training=("distillation", "label_smoothing", "label_noise"),
        ),
        "regression": Traits(
            "lamina.tasks.regression:Regression",
            formulas="lamina.tasks.metrics:of_estimates",
            inputs=("text",),
            columns=("text", "text_pair", "label"),
            metrics=("pearson", "spearman", "loss"),
            label="number",
            saved_as=("ForSequenceClassification",),
            training=("distillation",),
        ),
        "text-similarity": Traits(
            "lamina.tasks.similarity:Similarity",
            formulas="lamina.tasks.metrics:of_cosines",
            inputs=("text",),
            columns=("text", "text_pair", "label"),
            metrics=("spearman", "loss"),
            label="number",
            head="embedding",
            batch_loss="the ranking loss",
        ),
        "token-classification": Traits(
            "lamina.tasks.tagging:Tagging",
            formulas="lamina.tasks.entities:of_tags",
            inputs=("text",),
            columns=("text", "label"),
            metrics=("f1", "accuracy", "loss"),
            label="class",
            sample="word",
            head="word",
            saved_as=("ForTokenClassification",),
            training=("distillation", "label_smoothing"),
        ),
        "language-modelling": Traits(
            "lamina.tasks.language:LanguageModelling",
            formulas="lamina.tasks.metrics:of_predictions",
            inputs=("text",),
            columns=("text",),
            metrics=("loss", "accuracy"),
            sample="token",
            head="next-token",
            training=("distillation", "estimator", "label_smoothing"),
        ),
        "detection": Traits(
            "lamina.tasks.detection:Detection",
            formulas="lamina.tasks.boxes:of_boxes",
            inputs=("image",),
            columns=(),
            metrics=("ap", "ap50", "loss"),
            label="class",
            sample="query",
            head="boxes",
            saved_as=("ForObjectDetection",),
            coco="instances",
            batch_loss="the set loss",
        ),
        "image-text": Traits(
            "lamina.tasks.image_text:ImageText",
            formulas="lamina.tasks.metrics:of_retrieval",
            inputs=("image", "text"),
            columns=("image", "text"),
            metrics=("retrieval", "loss"),
            head="towers",
            training=("augment",),
            coco="captions",
            batch_loss="the contrastive loss",
        ),
        "audio-classification": Traits(
            "lamina.tasks.classification:Classification",
            formulas="lamina.tasks.metrics:of_predictions",
            inputs=("audio",),
            columns=("audio", "label"),
            metrics=("accuracy", "loss", "f1", "matthews"),
            label="class",
            saved_as=("ForSequenceClassification", "ForAudioClassification"),
            training=("distillation", "label_smoothing", "label_noise"),
        ),
    },
)
DEFAULT_TASK = next(iter(TASKS.entries))


def is_input_file(name: str) -> bool:
    """Whether a file of this name holds one input that no cell could, such as an image."""
    return any(name.lower().endswith(kind.suffixes) for kind in INPUTS.entries.values() if not kind.in_cells)


def traits_of(task: str) -> Traits:
    return TASKS.entries[TASKS.check(task)]


def tasks_with(**wanted: object) -> list[str]:
    """The names of the tasks whose traits have these values."""
    return [name for name, task in TASKS.entries.items() if all(getattr(task, k) == v for k, v in wanted.items())]


BUILTINS = Registry("built-in data set", {"digits": "lamina.data.readers.builtin:digits"})

READERS: Registry[str] = Registry("reader", {}, takes_plugins=True)

OBJECTIVES = Registry(
    "objective",
    {
        "standard": "lamina.training.objectives:standard",
        "aligned": "lamina.training.objectives:aligned",
        "alternating": "lamina.training.objectives:aligned",
        "cosine": "lamina.training.objectives:cosine",
        "per-layer": "lamina.training.objectives:aligned",
        "simclr": "lamina.training.simclr:simclr",
    },
    takes_plugins=True,
)

WEIGHTINGS = Registry(
    "weighting",
    {
        "linear": "lamina.training.weightings:linear",
        "uniform": "lamina.training.weightings:uniform",
        "power": "lamina.training.weightings:power",
        "exponential": "lamina.training.weightings:exponential",
    },
    takes_plugins=True,
)

AUGMENTATIONS = Registry(
    "augmentation",
    {
        "colour": "lamina.training.augment:colour",
        "crop": "lamina.training.augment:crop",
        "flip": "lamina.training.augment:flip",
        "randaugment": "lamina.training.augment:randaugment",
        "rotate": "lamina.training.augment:rotate",
        "zoom": "lamina.training.augment:zoom",
    },
)

SELECTION_SCORES = Registry(
    "score",
    {
        "variability": "lamina.measures.formulas.collapse:VARIABILITY",
        "cca": "lamina.measures.formulas.separation:CCA",
        "rank": "lamina.measures.formulas.separation:RANK",
        "nc1": "lamina.measures.formulas.collapse:NC1",
        "nc2": "lamina.measures.formulas.collapse:NC2",
        "nc3": "lamina.measures.formulas.collapse:NC3",
        "nc4": "lamina.measures.formulas.collapse:NC4",
    },
)
CHOOSING_SCORES = Registry("score for choosing a layer", dict(list(SELECTION_SCORES.entries.items())[:4]))
NEED_CLASSIFIER = ("nc3", "nc4")

PAST_FIRST = "_past_first"
"""Ends the name of a measure of a language model that leaves out the first position of each window."""

ANALYSES = Registry(
    "analysis",
    {
        "layers": "lamina.analyses.layers:ANALYSIS",
        "ablation": "lamina.analyses.ablation:ANALYSIS",
        "similarity": "lamina.analyses.similarity:ANALYSIS",
        "selection": "lamina.analyses.selection:ANALYSIS",
        "skipping": "lamina.analyses.skipping:ANALYSIS",
        "lens": "lamina.analyses.lens:ANALYSIS",
        "stitching": "lamina.analyses.stitching:ANALYSIS",
        "exits": "lamina.analyses.exits:ANALYSIS",
        "generation": "lamina.analyses.generation:ANALYSIS",
        "shrinking": "lamina.analyses.shrinking:ANALYSIS",
    },
)
