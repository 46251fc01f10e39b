"""Making a layered model from a study's settings, and storing its weights."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from safetensors.torch import load_model, save_model

from lamina.errors import InputError
from lamina.models.layered import LayeredModel, check_layering
from lamina.models.preprocess import ImagePreprocess
from lamina.models.timm_vit import TimmViT
from lamina.store.records import read_record, write_record
from lamina.study.schema.model import Model

WEIGHTS_FILE, SHAPE_FILE = "model.safetensors", "model.json"


@dataclass(frozen=True)
class Shape:
    """What the data decides about a model."""

    classes: list[str]
    channels: int
    image_size: list[int] | None


@dataclass(frozen=True)
class Network:
    """A model with all that is needed to use it."""

    model: LayeredModel
    preprocess: ImagePreprocess
    shape: Shape
    has_trained_head: bool


def build_network(settings: Model, shape: Shape, seed: int | None) -> Network:
    """In evaluation mode. The first weights depend on the seed and the architecture alone."""
    import timm

    if settings.pretrained:
        raise InputError(f"'{settings.timm}': pretrained weights are not supported; set `pretrained: false`")
    from_data = {"num_classes": len(shape.classes), "in_chans": shape.channels}
    if shape.image_size:
        from_data["img_size"] = tuple(shape.image_size)  # type: ignore[assignment]
    if settings.args.get("num_classes", len(shape.classes)) != len(shape.classes):
        raise InputError(f"'{settings.timm}': `num_classes` differs from the data's {len(shape.classes)}; remove it")
    torch.manual_seed(seed or 0)
    try:
        network = timm.create_model(settings.timm, pretrained=False, **(from_data | settings.args))
        preprocess = ImagePreprocess(network.patch_embed.img_size, network.patch_embed.proj.in_channels)
        model = TimmViT(network)
        check_layering(model, preprocess.example(), settings.timm)
    except (TypeError, AssertionError, RuntimeError) as error:
        given = from_data | settings.args
        raise InputError(f"'{settings.timm}' cannot be built with {given}: {error}; check `args`") from error
    return Network(model, preprocess, shape, has_trained_head=False)


def save_trained(network: Network, folder: Path) -> None:
    save_model(network.model.network, str(folder / WEIGHTS_FILE))
    write_record(folder / SHAPE_FILE, asdict(network.shape))


def load_trained(settings: Model, folder: Path) -> Network:
    network = build_network(settings, Shape(**read_record(folder / SHAPE_FILE)), seed=None)
    load_model(network.model.network, folder / WEIGHTS_FILE, strict=True)
    return replace(network, has_trained_head=True)
