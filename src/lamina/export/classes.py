"""Giving a head back the order and the names that it was published with. A run uses the data's."""

import warnings
from dataclasses import replace
from typing import Any

from lamina.errors import InputError, Notice
from lamina.export.format import Export
from lamina.models.classes import by_name, imagenet_classes, with_synsets
from lamina.models.head import places_in_head, reordered
from lamina.models.network import Network
from lamina.study.labels import is_placeholder, output_names


def with_published_classes(export: Export) -> tuple[Network, list[str]]:
    """The network with its outputs in that order, and their names for the library.

    The network's own names remain the data's, unless those are mere numbers.
    """
    network, settings, published = export.network, export.settings, published_classes(export)
    if len(published) != len(network.outputs):
        return network, network.outputs
    as_published = replace(network, outputs=with_synsets(published), own_head=bool(settings.weights))
    try:
        with warnings.catch_warnings(action="ignore", category=Notice):
            places = places_in_head(as_published, settings.head, export.origin.numbered_folders)
    except InputError:  # So the run trained a new head.
        return network, network.outputs
    order = [*places, *sorted(set(range(len(published))) - set(places))]
    back = sorted(range(len(order)), key=order.__getitem__)
    names, classes = [network.outputs[place] for place in back], network.shape.classes
    numbered = all(map(str.isdecimal, classes)) and not (settings.weights or isinstance(settings.head, list))
    if numbered and not all(is_placeholder(name, place) for place, name in enumerate(published)):
        names = as_published.outputs
    network = reordered(replace(network, shape=replace(network.shape, classes=names)), back)
    return network, published if numbered or by_name(classes, as_published.outputs) == places else names


def published_classes(export: Export) -> list[str]:
    """Empty unless the model came with a head for this task, and the run started from it."""
    network, settings = export.network, export.settings
    traits = network.shape.traits
    if not (settings.published and settings.head != "new" and network.model.classifiers and traits.has_classes):
        return []
    if not settings.hf:
        about = getattr(network.model.network, "pretrained_cfg", {})
        return imagenet_classes() if about.get("num_classes") == 1000 else []
    configs = (place.settings("config.json") for place in export.blueprint.places)
    config: dict[str, Any] = next(filter(None, configs), {})
    has_head = any(one.endswith(traits.saved_as) for one in config.get("architectures") or ())
    return output_names(config) if has_head else []
