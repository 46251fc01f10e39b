"""A trained network on other data than it was trained on. It keeps its preprocessing, and so its input's size."""

from dataclasses import replace

from torch import nn

from lamina.errors import InputError
from lamina.models.build import build_empty
from lamina.models.classes import by_name
from lamina.models.head import reordered
from lamina.models.layered import LayeredModel
from lamina.models.network import Network, Origin, Shape
from lamina.models.state_dicts import is_under
from lamina.study.schema.model import Model


def for_training(
    source: Network, settings: Model, data: Shape, seed: int, origin: Origin, *, same_files: bool = True
) -> Network:
    """With the source's weights. For another task or other classes, the classifiers are new.

    Classes that are only numbers mean the same as the source's only in the same files.
    """
    shape = replace(source.shape, classes=data.classes, task=data.task)
    unnamed = bool(source.model.classifiers) and all(name.isdecimal() for name in data.classes)
    if shape == source.shape and (same_files or not unnamed):
        source.model.inner_classifiers = nn.ModuleList()
        return source
    network = build_empty(settings, shape, seed, origin)
    old, new = source.model, network.model
    left_behind = [*old.classifiers, *new.classifiers]
    weights = {name: value for name, value in old.network.state_dict().items() if not is_under(name, left_behind)}
    missing, _ = new.network.load_state_dict(weights, strict=False)
    if lacking := [name for name in missing if not is_under(name, new.head)]:
        raise InputError(f"the run in `train.start_from` has no weights for {lacking[0]}; start from one of this task")
    return network


def take_ends(model: LayeredModel, source: LayeredModel, first: int, last: int) -> None:
    """Give the embedding, and so many of the first and the last blocks, the weights of `source`."""
    inner = set(source.blocks[first : source.depth - last])
    own = [*source.head, *source.final_norms, *(name for name, part in source.network.named_modules() if part in inner)]
    weights = {name: value for name, value in source.network.state_dict().items() if not is_under(name, own)}
    model.network.load_state_dict(weights, strict=False)


def for_testing(network: Network, classes: list[str]) -> Network:
    """The data's classes, which may be some of the network's or in another order, are matched to them by name."""
    if classes == network.shape.classes or not network.model.classifiers:
        return network
    places = by_name(classes, network.outputs)
    if lost := [name for name, place in zip(classes, places, strict=True) if place is None]:
        raise InputError(
            f"the run was not trained on {len(lost)} of the data's {len(classes)} classes, such as '{lost[0]}'; name "
            f"them as its own are ({', '.join(network.outputs[:4])}), or learn them with `train.start_from`"
        )
    network = replace(network, shape=replace(network.shape, classes=classes))
    return reordered(network, [place for place in places if place is not None])
