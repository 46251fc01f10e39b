"""What the families of CNNs share."""

from lamina.errors import InputError
from lamina.models.network import Blueprint
from lamina.models.preprocess import ImagePreprocess


def check_width(width: object) -> float:
    """`args.width` means the same to every CNN, so that one axis serves them all."""
    if isinstance(width, bool) or not isinstance(width, int | float) or width < 1 / 32:
        raise InputError(f"`args.width` multiplies the channels, and must be at least 1/32, not {width!r}")
    return width


def from_scratch(blueprint: Blueprint) -> ImagePreprocess:
    """For a family with no published weights, and so with no size of its own."""
    shape, settings = blueprint.shape, blueprint.settings.preprocess
    if not (size := settings.height_and_width or shape.image_size):
        raise InputError("the images differ in size, and a batch takes only one; set `preprocess.size`")
    return ImagePreprocess((size[0], size[1]), shape.channels).overridden(settings)
