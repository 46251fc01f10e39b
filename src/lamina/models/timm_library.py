"""What the families of timm share: creating a model, and the preprocessing that its weights were published with."""

from collections.abc import Mapping, Sequence
from typing import Any

from lamina.errors import InputError
from lamina.models.classes import imagenet_classes, unnamed
from lamina.models.layered import LayeredModel
from lamina.models.network import Blueprint, Network
from lamina.models.precision import HALVES
from lamina.models.preprocess import ImagePreprocess
from lamina.models.vision import ImageModel


class TimmModel(ImageModel):
    def name_outputs(self, classes: Sequence[str]) -> None:
        self.network.num_classes = len(classes)


def input_size(blueprint: Blueprint) -> Sequence[int] | None:
    """None leaves it to the architecture."""
    settings = blueprint.settings
    return settings.preprocess.height_and_width or (None if settings.published else blueprint.shape.image_size)


def create(blueprint: Blueprint, args: Mapping[str, Any]) -> Any:
    """A published architecture keeps its own head, if it has one. Any other gets one for the data."""
    import timm

    settings, count = blueprint.settings, len(blueprint.shape.outputs)
    if args.get("num_classes", count) != count:
        raise InputError(f"'{settings.timm}': `num_classes` differs from the data's {count}; remove it")
    given: dict[str, Any] = {"num_classes": count}
    if not settings.published:
        given["in_chans"] = args.get("in_chans", blueprint.shape.channels)
    elif (published := timm.get_pretrained_cfg(settings.timm)) and published.num_classes:
        given = {"num_classes": published.num_classes}
    if blueprint.dtype in HALVES:
        given["dtype"] = blueprint.dtype
    if blueprint.fetch and blueprint.origin.commit:
        repository = timm.get_pretrained_cfg(settings.timm).hf_hub_id
        given["pretrained_cfg_overlay"] = {"hf_hub_id": f"{repository}@{blueprint.origin.commit}", "url": None}
    try:
        return timm.create_model(settings.timm, pretrained=blueprint.fetch, **{**args, **given})
    except OSError as error:
        raise InputError(f"cannot load the weights of '{settings.timm}': {error}") from error


def as_network(model: LayeredModel, blueprint: Blueprint, size: tuple[int, int], channels: int) -> Network:
    preprocess, about = ImagePreprocess(size, channels), model.network.pretrained_cfg
    outputs: list[str] = []
    if blueprint.settings.published:
        mean, std = (one if len(one) == channels else (sum(one) / len(one),) for one in (about["mean"], about["std"]))
        crop, squash = about.get("crop_pct", 0.875), about.get("crop_mode") == "squash"
        preprocess = ImagePreprocess(size, channels, mean, std, crop, about["interpolation"], squash)
        count = about.get("num_classes", 0)
        outputs = imagenet_classes() if count == 1000 else unnamed(count)
    trained = blueprint.fetch and bool(outputs)
    return Network(model, preprocess.overridden(blueprint.settings.preprocess), blueprint.shape, trained, None, outputs)
