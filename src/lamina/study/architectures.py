"""The families of models, and what planning knows of each without importing it."""

from dataclasses import dataclass

from lamina.errors import InputError, suggest
from lamina.registry import Registry
from lamina.study.timm_source import architectures

_IMAGES = ("image-classification",)
_TEXT = ("text-classification", "regression")
_LANGUAGE = ("language-modelling", *_TEXT)
_POOLINGS = ("readout", "mean", "first", "last")


@dataclass(frozen=True)
class Family:
    """Its code is `build` in the module of its name under `lamina.models.families`."""

    tasks: tuple[str, ...]
    timm_modules: tuple[str, ...] = ()
    model_types: tuple[str, ...] = ()
    """As in a config.json of transformers."""
    shared_readout: bool = True
    """False where widths differ by layer."""
    final_norm: bool = True
    poolings: tuple[str, ...] = _POOLINGS
    adapters: bool = False
    """Whether its blocks have `adapter_sites`."""

    @property
    def takes_images(self) -> bool:
        return "text-classification" not in self.tasks


TRAITS = {
    "timm_vit": Family(_IMAGES, timm_modules=("vision_transformer", "deit"), adapters=True),
    "timm_resnet": Family(_IMAGES, ("resnet",), shared_readout=False, final_norm=False, poolings=_POOLINGS[:2]),
    "mlp": Family(_IMAGES, poolings=_POOLINGS[:1]),
    "myrtle": Family(_IMAGES, shared_readout=False, final_norm=False, poolings=_POOLINGS[:2]),
    "resnet164": Family(_IMAGES, shared_readout=False, poolings=_POOLINGS[:2]),
    "vit": Family(_IMAGES, model_types=("vit",), adapters=True),
    "dinov2": Family(_IMAGES, model_types=("dinov2", "dinov2_with_registers"), adapters=True),
    "resnet": Family(_IMAGES, model_types=("resnet",), shared_readout=False, final_norm=False, poolings=_POOLINGS[:2]),
    "bert": Family(_TEXT, model_types=("bert",), final_norm=False, adapters=True),
    "roberta": Family(_TEXT, model_types=("roberta", "xlm-roberta"), final_norm=False, adapters=True),
    "distilbert": Family(_TEXT, model_types=("distilbert",), final_norm=False, adapters=True),
    "gpt2": Family(_LANGUAGE, model_types=("gpt2",), adapters=True),
    "llama": Family(_LANGUAGE, model_types=("llama",), adapters=True),
    "clip": Family(("image-text", "image-classification"), model_types=("clip",)),
    "detr": Family(("detection",), model_types=("detr",), poolings=_POOLINGS[:1]),
}

FAMILIES = Registry(
    "model family", {name: f"lamina.models.families.{name}:build" for name in TRAITS}, takes_plugins=True
)

_OWN_FAMILY = "For another, write a plug-in and name it under `family`"


def timm_module(name: str) -> str:
    """Refuses a name that timm lacks, or whose family lamina cannot take apart."""
    architecture = name.partition(".")[0]
    modules = [module for family in TRAITS.values() for module in family.timm_modules]
    homes = {found: module for module in modules for found in architectures(module)}
    if architecture not in homes:
        raise InputError(
            f"'{architecture}' is not among the timm architectures that lamina supports (those in timm.models."
            f"{', '.join(modules)}); {suggest(architecture, homes)} ({_OWN_FAMILY.lower()})"
        )
    return homes[architecture]


def timm_family(name: str) -> str:
    module = timm_module(name)
    return next(key for key, family in TRAITS.items() if module in family.timm_modules)


def hf_family(model_type: str | None) -> str:
    homes = {kind: key for key, family in TRAITS.items() for kind in family.model_types}
    if model_type not in homes:
        raise InputError(
            f"the model type '{model_type}' is not supported; these are: {', '.join(homes)}. {_OWN_FAMILY}"
        )
    return homes[model_type]
