"""Making a network's head fit the data.

A trained head's outputs are reordered so that the data's classes come first. A label is then the same number for every
model, and a prediction beyond the data's classes is simply wrong.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import nn

from lamina.errors import InputError, Notice
from lamina.models.classes import by_index, by_name, is_synonym
from lamina.models.layered import LayeredModel
from lamina.models.network import Network
from lamina.study.schema.model import Model

_SHOWN = 20
"""The most classes that a notice lists for the user to check."""


def output_count(model: LayeredModel) -> int:
    return int(model.network.get_submodule(model.classifiers[0]).out_features) - model.extra_outputs


def resize_head(model: LayeredModel, outputs: Sequence[str]) -> None:
    """Put in new classifiers, with random weights."""
    for name in model.classifiers:
        old = model.network.get_submodule(name)
        new = nn.Linear(old.in_features, len(outputs) + model.extra_outputs, bias=old.bias is not None)
        nn.init.trunc_normal_(new.weight, std=0.02)
        if old.bias is not None:
            nn.init.zeros_(new.bias)
        model.network.set_submodule(name, new)
    model.name_outputs(outputs)


def fit_head(network: Network, settings: Model, *, trains: bool) -> Network:
    """A trained head is matched to the data. If it cannot be, a run that trains gets a new one; others are refused."""
    model, wanted = network.model, network.shape.outputs
    if not model.classifiers:
        return replace(network, has_trained_head=network.has_trained_head and settings.head != "new", outputs=wanted)
    if network.has_trained_head and settings.head != "new":
        try:
            return reordered(network, _places(network, settings))
        except InputError:
            if not trains or settings.head != "by-name":
                raise
            warnings.warn("the model's head is for other classes, so training starts from a new one", Notice, 1)
    if network.has_trained_head or output_count(model) != len(wanted):
        resize_head(model, wanted)
    model.name_outputs(wanted)
    return replace(network, has_trained_head=False, outputs=wanted)


def _places(network: Network, settings: Model) -> list[int]:
    """For each of the data's classes, the head's output for it."""
    classes, outputs = network.shape.outputs, network.outputs
    if network.shape.task == "regression":
        if len(outputs) != 1:
            raise InputError(f"the model's head has {len(outputs)} outputs, and regression needs one; set `head: new`")
        return [0]
    if isinstance(settings.head, list):
        if len(settings.head) != len(outputs):
            raise InputError(f"`head` names {len(settings.head)} outputs, and the model's head has {len(outputs)}")
        outputs = settings.head
    places = by_index(classes, len(outputs)) if settings.head == "by-index" else by_name(classes, outputs)
    if settings.head == "by-name" and None not in places:
        _tell_matches(
            [(name, place) for name, place in zip(classes, places, strict=True) if place is not None], outputs, settings
        )
    if settings.head == "by-name" and len(classes) == len(outputs):
        numbered = set(classes) == {str(place) for place in range(len(outputs))}
        if all(place is None for place in places) and (numbered or settings.weights):
            places = by_index(classes, len(outputs)) if numbered else list(range(len(classes)))
            pairs = [f"{name} = {outputs[place or 0]}" for name, place in zip(classes, places, strict=True)]
            problem = f"no names match, so the data's classes are taken as the head's outputs in order ({_few(pairs)})"
            warnings.warn(f"{problem}; if that is wrong, list the outputs under the model's `head`", Notice, 1)
            if settings.weights:
                _tell_text_order(classes)
    if lost := [name for name, place in zip(classes, places, strict=True) if place is None]:
        raise InputError(
            f"{len(lost)} of the data's {len(classes)} classes ({_few(lost)}) match no single one of the model's "
            f"{len(outputs)} outputs ({_few(outputs)}). Under the model, set `head` to the list of its outputs as the "
            "data calls them, to `by-index` if labels are the outputs' numbers, or to `new` for geometry and probes"
        )
    return [place for place in places if place is not None]


def _tell_matches(matches: Sequence[tuple[str, int]], outputs: Sequence[str], settings: Model) -> None:
    cure = "if that is wrong, list the outputs under the model's `head`"
    if settings.weights:
        pairs = _few([f"{name} = output {place}" for name, place in matches], _SHOWN)
        problem = f"`weights` holds no class names, so its outputs are taken to be the published head's ({pairs})"
        warnings.warn(f"{problem}; {cure}", Notice, 1)
    # Lists that agree place by place leave no doubt.
    if [place for _, place in matches] == list(range(len(outputs))):
        return
    if loose := [f"{name} = {outputs[place]}" for name, place in matches if is_synonym(name, outputs[place])]:
        problem = f"some classes match only one of an output's several names ({_few(loose, _SHOWN)})"
        warnings.warn(f"{problem}; if that is wrong, rename the class, as by its WordNet id", Notice, 1)


def _tell_text_order(classes: Sequence[str]) -> None:
    if all(name.isdecimal() for name in classes) and (as_text := sorted(classes)) != sorted(classes, key=int):
        problem = "the classes are taken in numeric order, and torchvision's ImageFolder trains in text order"
        cure = f"if `weights` was trained so, set `head: [{_few(as_text, _SHOWN).replace(';', ',')}]`"
        warnings.warn(f"{problem}; {cure}", Notice, 1)


@torch.no_grad()
def reordered(network: Network, places: list[int]) -> Network:
    """With the outputs at `places` first."""
    model, count = network.model, len(network.outputs)
    others = sorted(set(range(count)) - set(places))
    order = [*places, *others, *range(count, count + model.extra_outputs)]
    for name in model.classifiers:
        for parameter in model.network.get_submodule(name).parameters():
            parameter.data = parameter[order]
    for parameter in model.inner_classifiers.parameters():
        parameter.data = parameter[order]
    outputs = [*network.shape.outputs, *(network.outputs[place] for place in others)]
    model.name_outputs(outputs)
    return replace(network, outputs=outputs)


def _few(names: Sequence[str], most: int = 4) -> str:
    return "; ".join(names[:most]) + "; ..." * (len(names) > most)
