"""The families of models, and what planning knows of each without importing it."""

import functools
from dataclasses import dataclass
from typing import Any, get_args

from lamina.errors import InputError, suggest
from lamina.registry import TASKS, Registry
from lamina.study.schema.base import Pooling
from lamina.study.timm_catalogue import catalogue
from lamina.traits import Record

_IMAGE, _TEXT = ("image",), ("text",)
_POOLINGS = get_args(Pooling)
_CNN: dict[str, Any] = {"shared_readout": False, "poolings": _POOLINGS[:2]}
_ENCODER: dict[str, Any] = {"final_norm": False, "adapters": True}
_DECODER: dict[str, Any] = {"heads": ("next-token", "row"), "adapters": True}


@dataclass(frozen=True)
class Family(Record):
    """Its code is a function from a `Blueprint` to a `Network`."""

    inputs: tuple[str, ...]
    """A task may use only the first."""
    model_types: tuple[str, ...] = ()
    """As in a config.json of transformers."""
    timm_modules: tuple[str, ...] = ()
    heads: tuple[str, ...] = ("row",)
    """Those that it can end in, the usual one first. See `Traits.head`."""
    shared_readout: bool = True
    """False where widths differ by layer."""
    final_norm: bool = True
    poolings: tuple[str, ...] = _POOLINGS
    adapters: bool = False
    """Whether its blocks have `adapter_sites`."""
    has_positions: bool = True
    """False where a layer is one vector for the whole input."""

    @property
    def tasks(self) -> list[str]:
        fitting = [task for task in TASKS.entries.values() if task.inputs in (self.inputs, self.inputs[:1])]
        return [task.name for head in self.heads for task in fitting if task.head == head]

    @property
    def has_two_towers(self) -> bool:
        return len(self.inputs) == 2


FAMILIES = Registry(
    "model family",
    {
        "timm_vit": Family(
            "lamina.models.families.timm_vit:build", _IMAGE, timm_modules=("vision_transformer", "deit"), adapters=True
        ),
        "timm_resnet": Family(
            "lamina.models.families.timm_resnet:build", _IMAGE, timm_modules=("resnet",), final_norm=False, **_CNN
        ),
        "mlp": Family("lamina.models.families.mlp:build", _IMAGE, poolings=_POOLINGS[:1], has_positions=False),
        "myrtle": Family("lamina.models.families.myrtle:build", _IMAGE, final_norm=False, **_CNN),
        "resnet164": Family("lamina.models.families.resnet164:build", _IMAGE, **_CNN),
        "vit": Family("lamina.models.families.vit:build", _IMAGE, ("vit",), adapters=True),
        "dinov2": Family(
            "lamina.models.families.dinov2:build", _IMAGE, ("dinov2", "dinov2_with_registers"), adapters=True
        ),
        "resnet": Family("lamina.models.families.resnet:build", _IMAGE, ("resnet",), final_norm=False, **_CNN),
        "bert": Family("lamina.models.families.bert:build", _TEXT, ("bert",), **_ENCODER),
        "roberta": Family("lamina.models.families.roberta:build", _TEXT, ("roberta", "xlm-roberta"), **_ENCODER),
        "distilbert": Family("lamina.models.families.distilbert:build", _TEXT, ("distilbert",), **_ENCODER),
        "gpt2": Family("lamina.models.families.gpt2:build", _TEXT, ("gpt2",), **_DECODER),
        "llama": Family("lamina.models.families.llama:build", _TEXT, ("llama",), **_DECODER),
        "clip": Family("lamina.models.families.clip:build", ("image", "text"), ("clip",), heads=("towers", "row")),
        "detr": Family(
            "lamina.models.families.detr:build", _IMAGE, ("detr",), heads=("boxes",), poolings=_POOLINGS[:1]
        ),
    },
    takes_plugins=True,
)

_OWN_FAMILY = "For another, write a plug-in and name it under `family`"


@functools.cache
def timm_families() -> dict[str, str]:
    """That of each architecture that lamina can take apart."""
    homes = {module: key for key, family in FAMILIES.entries.items() for module in family.timm_modules}
    return {name: homes[module] for name, (module, _) in catalogue().items() if module in homes}


def timm_family(name: str) -> str:
    if (architecture := name.partition(".")[0]) not in timm_families():
        modules = ", ".join(module for family in FAMILIES.entries.values() for module in family.timm_modules)
        raise InputError(
            f"'{architecture}' is not among the timm architectures that lamina supports (those in timm.models."
            f"{modules}); {suggest(architecture, timm_families())} ({_OWN_FAMILY.lower()})"
        )
    return timm_families()[architecture]


def hf_family(model_type: str | None) -> str:
    homes = {kind: key for key, family in FAMILIES.entries.items() for kind in family.model_types}
    if model_type not in homes:
        raise InputError(
            f"the model type '{model_type}' is not supported; these are: {', '.join(homes)}. {_OWN_FAMILY}"
        )
    return homes[model_type]
