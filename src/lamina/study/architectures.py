"""The families of models, and what planning knows of each without importing it."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

from lamina.errors import InputError, suggest
from lamina.registry import TASKS, Registry
from lamina.study.catalogues import catalogue
from lamina.study.schema.base import Pooling
from lamina.traits import Record

_IMAGE, _TEXT = ("image",), ("text",)
_POOLINGS = get_args(Pooling)
_CNN: dict[str, Any] = {"shared_readout": False, "poolings": _POOLINGS[:2]}
_HF: dict[str, Any] = {"source": "hf", "adapters": True}
_TEXT_HEADS = ("row", "embedding", "word")
_ENCODER = {"inputs": _TEXT, "heads": _TEXT_HEADS, **_HF}
_DECODER = {**_ENCODER, "heads": ("next-token", *_TEXT_HEADS)}
_VISION = {"inputs": _IMAGE, **_HF}
_STAGES = {**_VISION, **_CNN, "adapters": False}
_SPEECH: dict[str, Any] = {"inputs": ("audio",), "poolings": _POOLINGS[:2], **_HF}
_TIMM: dict[str, Any] = {"inputs": _IMAGE, "source": "timm"}


@dataclass(frozen=True)
class Family(Record):
    """Its code is a function from a `Blueprint` to a `Network`."""

    inputs: tuple[str, ...]
    """A task may use only the first."""
    source: Literal["hf", "timm"] | None = None
    """The key that must name its architecture."""
    model_types: tuple[str, ...] = ()
    """As in a config.json. For these, planning need not ask transformers."""
    timm_modules: tuple[str, ...] = ()
    heads: tuple[str, ...] = ("row",)
    """Those that it can end in, the usual one first. See `Traits.head`."""
    shared_readout: bool = True
    """False where widths differ by layer."""
    final_norm: bool = True
    poolings: tuple[str, ...] = _POOLINGS
    adapters: bool = False
    """Whether its blocks may have `adapter_sites`."""
    reads_saved_heads: bool = True
    """False where a published head follows a decoder, which is left out."""
    has_positions: bool = True
    """False where a layer is one vector for the whole input."""
    pads_clips: bool = False
    """Whether every clip is padded to one length, so that a layer has frames beyond the clip's own."""

    @property
    def tasks(self) -> list[str]:
        fitting = [task for task in TASKS.entries.values() if task.inputs in (self.inputs, self.inputs[:1])]
        return [task.name for head in self.heads for task in fitting if task.head == head]

    @property
    def has_two_towers(self) -> bool:
        return len(self.inputs) == 2


# Each reference is written out in its entry, so that it counts only in the fingerprints of that family's steps.
FAMILIES = Registry(
    "model family",
    {
        "encoder": Family("lamina.models.general.text:encoder", **_ENCODER),
        "decoder": Family("lamina.models.general.text:decoder", **_DECODER),
        "encoder_decoder": Family("lamina.models.general.text:encoder", **_ENCODER, reads_saved_heads=False),
        "vision": Family("lamina.models.general.images:from_transformers", **_VISION),
        "stages": Family("lamina.models.general.images:from_transformers", **_STAGES),
        "timm": Family("lamina.models.general.images:from_timm", **_TIMM, adapters=True),
        "timm_stages": Family("lamina.models.general.images:from_timm", **_TIMM, **_CNN),
        "bert": Family("lamina.models.general.text:encoder", **_ENCODER, model_types=("bert",), final_norm=False),
        "roberta": Family(
            "lamina.models.general.text:encoder", **_ENCODER, model_types=("roberta", "xlm-roberta"), final_norm=False
        ),
        "distilbert": Family(
            "lamina.models.general.text:encoder", **_ENCODER, model_types=("distilbert",), final_norm=False
        ),
        "gpt2": Family("lamina.models.general.text:decoder", **_DECODER, model_types=("gpt2",)),
        "llama": Family("lamina.models.general.text:decoder", **_DECODER, model_types=("llama",)),
        "vit": Family("lamina.models.general.images:from_transformers", **_VISION, model_types=("vit",)),
        "dinov2": Family(
            "lamina.models.general.images:from_transformers", **_VISION, model_types=("dinov2", "dinov2_with_registers")
        ),
        "resnet": Family(
            "lamina.models.general.images:from_transformers", **_STAGES, model_types=("resnet",), final_norm=False
        ),
        "timm_vit": Family(
            "lamina.models.families.timm_vit:build",
            _IMAGE,
            "timm",
            timm_modules=("vision_transformer", "deit"),
            adapters=True,
        ),
        "timm_resnet": Family(
            "lamina.models.families.timm_resnet:build",
            _IMAGE,
            "timm",
            timm_modules=("resnet",),
            final_norm=False,
            **_CNN,
        ),
        "wav2vec2": Family(
            "lamina.models.families.speech:wav2vec2",
            model_types=(
                "wav2vec2",
                "hubert",
                "wavlm",
                "data2vec-audio",
                "unispeech",
                "unispeech-sat",
                "wav2vec2-conformer",
            ),
            **_SPEECH,
        ),
        "whisper": Family(
            "lamina.models.families.speech:whisper", model_types=("whisper",), pads_clips=True, **_SPEECH
        ),
        "mlp": Family("lamina.models.families.mlp:build", _IMAGE, poolings=_POOLINGS[:1], has_positions=False),
        "myrtle": Family("lamina.models.families.myrtle:build", _IMAGE, final_norm=False, **_CNN),
        "resnet164": Family("lamina.models.families.resnet164:build", _IMAGE, **_CNN),
        "clip": Family(
            "lamina.models.families.clip:build", ("image", "text"), "hf", ("clip",), heads=("towers", "row")
        ),
        "detr": Family(
            "lamina.models.families.detr:build", _IMAGE, "hf", ("detr",), heads=("boxes",), poolings=_POOLINGS[:1]
        ),
    },
    takes_plugins=True,
)


def timm_family(name: str) -> str:
    if (architecture := name.partition(".")[0]) not in (known := catalogue("timm")):
        raise InputError(f"'{architecture}' is not among timm's architectures; {suggest(architecture, known)}")
    module, _, has_one_width = known[architecture]
    own = (key for key, family in FAMILIES.entries.items() if module in family.timm_modules)
    return next(own, "timm" if has_one_width else "timm_stages")


def hf_family(model_type: str, cure: str = "Write a plug-in for it, and name that under `family`") -> str:
    own = next((key for key, family in FAMILIES.entries.items() if model_type in family.model_types), None)
    if not (family := own or catalogue("transformers").get(model_type)):
        raise InputError(
            f"the model type '{model_type}' is not supported: transformers lists it as no model of one kind of input "
            f"that lamina reads. {cure}"
        )
    return family
