"""Preparing images as a model of transformers asks, with its own image processor."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from lamina.models.hf import load_part
from lamina.models.layered import Inputs
from lamina.models.network import Blueprint
from lamina.models.preprocess import ImagePreprocess, Picture, Pixels, Preprocess, Scaling, Staged, as_image, noise


@dataclass(frozen=True)
class ProcessedImages(Staged):
    """The model's own image processor."""

    processor: Any
    channels: int = 3

    def __call__(self, images: Sequence[Pixels]) -> Inputs:
        return self._processed(images)

    def fit(self, images: Iterable[Picture], *, quick: bool = False) -> Inputs:
        batch = self._processed(images, do_rescale=False, do_normalize=False)
        return {name: value.bool() if name == "pixel_mask" else value for name, value in batch.items()}

    @property
    def scaling(self) -> Scaling:
        """In the library's own order of rounding."""
        own = self.processor
        white = 1 / own.rescale_factor if own.do_rescale else 1
        if not own.do_normalize:
            return Scaling(white, [0], [1])
        mean, std = ((torch.tensor(values).flatten() * white).tolist() for values in (own.image_mean, own.image_std))
        return Scaling(1, mean, std)

    def _processed(self, images: Iterable[Picture], **steps: bool) -> Inputs:
        pictures = [as_image(image, self.channels) for image in images]
        batch = self.processor(images=pictures, return_tensors="pt", **steps)
        return {"pixels" if name == "pixel_values" else name: value for name, value in batch.items()}

    def example(self) -> Inputs:
        return self(noise(48, 48, self.channels))

    def describe(self) -> str:
        settings = self.processor.to_dict()
        steps = {"do_resize": ("size", "resample", "crop_pct"), "do_center_crop": ("crop_size",)}
        steps |= {"do_rescale": ("rescale_factor",), "do_normalize": ("image_mean", "image_std")}
        used = [key for step, keys in steps.items() if settings.get(step) for key in keys if settings.get(key)]
        words = ", ".join(f"{key} {getattr(settings[key], 'name', settings[key])}" for key in used)
        return f"Images through the model's own {type(self.processor).__name__}: {words}."


def load_processor(blueprint: Blueprint) -> Any:
    processor = load_part("AutoImageProcessor", blueprint, "image processor", ("preprocessor_config.json",))
    settings = blueprint.settings.preprocess
    for name, values in (("image_mean", settings.mean), ("image_std", settings.std)):
        if values:
            processor.do_normalize = True
            setattr(processor, name, tuple(values) if len(values) > 1 else values[0])
    return processor


def load_preprocess(blueprint: Blueprint, config: Any) -> Preprocess:
    """The model's own processor, unless it is from scratch or `preprocess` changes how images are resized."""
    settings, channels = blueprint.settings.preprocess, config.num_channels
    side = getattr(config, "image_size", None) or blueprint.shape.image_size or 224
    size = (side, side) if isinstance(side, int) else (side[0], side[1])
    if not blueprint.settings.published or (settings.size and settings.mean and settings.std):
        return ImagePreprocess(size, channels).overridden(settings)
    own = ProcessedImages(load_processor(blueprint), channels)
    if not (settings.size or settings.crop or settings.interpolation):
        return own
    height, width = own.example()["pixels"].shape[-2:]
    mean, std = (own.processor.image_mean, own.processor.image_std) if own.processor.do_normalize else (0.0, 1.0)
    mean, std = ([values] if isinstance(values, int | float) else values for values in (mean, std))
    return ImagePreprocess((height, width), channels, mean, std).overridden(settings)
