"""Making a network's head fit the data.

A trained head's outputs are reordered so that the data's classes come first. A label is then the same number for every
model, and a prediction beyond the data's classes is simply wrong.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import nn

from lamina.errors import InputError, a_few, notify, suggest
from lamina.models.classes import by_index, by_name, in_order, is_synonym, two_classes, unnamed
from lamina.models.layered import LayeredModel
from lamina.models.network import Blueprint, Network
from lamina.registry import tasks_with

NEVER = -1e4
"""The logit of a tag that a trained head has no output for."""
_SHOWN = 20
"""The most classes that a notice lists for the user to check."""
_Head = str | list[str] | dict[str, str]


class _NoMatchError(InputError):
    """The head is for other classes than the data's."""


def output_count(model: LayeredModel) -> int:
    return int(model.linears[0].out_features) - model.extra_outputs


def resize_head(model: LayeredModel, outputs: Sequence[str]) -> None:
    """Put in new classifiers, with random weights."""
    for name in model.classifiers:
        old = model.network.get_submodule(name)
        new = nn.Linear(old.in_features, len(outputs) + model.extra_outputs, bias=old.bias is not None)
        new.to(old.weight.dtype)
        nn.init.trunc_normal_(new.weight, std=0.02)
        if old.bias is not None:
            nn.init.zeros_(new.bias)
        model.network.set_submodule(name, new)
    model.name_outputs(outputs)


def outputs_for(network: Network, weight: torch.Tensor) -> list[str]:
    """Make the head fit a classifier's saved `weight`, and name its outputs: as before, if there are as many."""
    model, count = network.model, len(weight) - network.model.extra_outputs
    if count != output_count(model):
        resize_head(model, unnamed(count))
    return network.outputs if len(network.outputs) == count else unnamed(count)


def fit_head(network: Network, blueprint: Blueprint) -> Network:
    """A trained head is matched to the data. If it cannot be, a run that trains gets a new one; others are refused."""
    model, wanted, settings = network.model, network.shape.outputs, blueprint.settings
    if not model.classifiers:
        return replace(network, has_trained_head=network.has_trained_head and settings.head != "new", outputs=wanted)
    if network.has_trained_head and settings.head != "new":
        try:
            if len(network.outputs) == 1 and network.shape.traits.has_row_classes and len(wanted) <= 2:
                return _from_one_logit(network, blueprint)
            if not wanted and settings.head == "by-name":  # There is no data, so the outputs stay as they are.
                return network
            if network.shape.traits.has_tags and settings.head not in ("by-index", "text-order", "numeric-order"):
                return _for_tags(network, blueprint)
            return reordered(network, places_in_head(network, settings.head, blueprint.origin.numbered_folders))
        except _NoMatchError:
            if not blueprint.trains or settings.head != "by-name":
                raise
            notify("the model's head is for other classes, so training starts from a new one")
    if network.has_trained_head or output_count(model) != len(wanted):
        resize_head(model, wanted)
    model.name_outputs(wanted)
    return replace(network, has_trained_head=False, outputs=wanted)


@torch.no_grad()
def _from_one_logit(network: Network, blueprint: Blueprint) -> Network:
    """The logit z becomes the pair (0, z), whose softmax is its sigmoid."""
    model, classes, head = network.model, network.shape.outputs, blueprint.settings.head
    config = getattr(model.network, "config", None)
    if head == "by-name" and getattr(config, "problem_type", None) == "regression":
        raise _NoMatchError(
            "the model's one output was trained as a regression, and the data has classes; "
            f"set `task: {tasks_with(label='number')[0]}` or, if the output is a logit, name the class that it stands "
            "for, as in `head: [spam]`"
        )
    positive = head[0] if isinstance(head, list) else network.outputs[0]
    pair = two_classes(classes, positive)
    if isinstance(head, list) and len(head) == 1:
        head = pair
    try:
        guessed = replace(network, outputs=pair, own_head=network.own_head and pair == unnamed(2))
        places = places_in_head(guessed, head, blueprint.origin.numbered_folders)
    except _NoMatchError:
        cure = f"name it, as in `head: [{classes[-1]}]`, or set `head: new` for geometry and probes"
        raise _NoMatchError(f"the model has one logit, and it is unclear which class that stands for; {cure}") from None
    for linear in model.linears:
        linear.out_features = 2
        for parameter in linear.parameters():
            parameter.data = torch.cat([torch.zeros_like(parameter), parameter])
    if config is not None:
        config.problem_type = None
    return reordered(replace(network, outputs=pair), places)


@torch.no_grad()
def _for_tags(network: Network, blueprint: Blueprint) -> Network:
    """Tag sets come in no usual order, so none is guessed. Once the user has named the outputs, some may be lacking."""
    tags, head = network.shape.outputs, blueprint.settings.head
    outputs = _as_named(network, head)
    numbered = outputs == unnamed(len(outputs)) and all(map(str.isdecimal, tags))
    near = by_index(tags, len(outputs)) if numbered else by_name(tags, outputs)
    places = [outputs.index(tag) if tag in outputs else place for tag, place in zip(tags, near, strict=True)]
    if twice := next((tag for tag in tags if outputs.count(tag) > 1), None):
        raise InputError(f"several of the head's outputs are called '{twice}'; under `head`, give each its own name")
    lost = [tag for tag, place in zip(tags, places, strict=True) if place is None]
    if lost and (head == "by-name" or any(linear.bias is None for linear in network.model.linears)):
        raise _NoMatchError(
            f"the model has no output for {len(lost)} of the data's {len(tags)} tags ({a_few(lost, 6)}); its own are "
            f"{a_few(outputs, _SHOWN)}. Under the model, set `head` to the data's names for them, as in "
            "`{PER: person, LOC: location}`, to `by-index` if tags are the outputs' numbers, or to `new` for geometry "
            "and probes"
        )
    if network.own_head and head == "by-name":
        _tell_matches([(tag, place or 0) for tag, place in zip(tags, places, strict=True)], outputs, own_head=True)
    if not blueprint.trains:
        if lost:
            notify(f"the model never gives {a_few(lost)}: those words count as wrong, and are left out of the loss")
        if others := [name for place, name in enumerate(outputs) if place not in places]:
            notify(f"the model also gives {a_few(others)}, which count as wrong where the data has other tags")
    for linear in network.model.linears if lost else ():
        linear.out_features += len(lost)
        for parameter, value in ((linear.weight, 0), (linear.bias, 0 if blueprint.trains else NEVER)):
            parameter.data = torch.cat([parameter, parameter.new_full((len(lost), *parameter.shape[1:]), value)])
    added = iter(range(len(outputs), len(outputs) + len(lost)))
    network = replace(network, outputs=[*outputs, *lost])
    return reordered(network, [next(added) if place is None else place for place in places])


def _as_named(network: Network, head: _Head) -> list[str]:
    """The head's outputs as the data calls them. A mapping may name the kind of entity alone, as PER for B-PER."""
    outputs = network.outputs
    if isinstance(head, dict):
        parts = [(name[:2], name[2:]) if name[1:2] == "-" and name not in head else ("", name) for name in outputs]
        if unknown := next((name for name in head if all(name != own for _, own in parts)), None):
            known = dict.fromkeys(own for _, own in parts)
            raise InputError(f"`head` renames '{unknown}', and the model has no such output; {suggest(unknown, known)}")
        return [prefix + head.get(name, name) for prefix, name in parts]
    listed = in_order(network.shape.outputs, head) if head in ("text-order", "numeric-order") else head
    if isinstance(listed, list) and len(listed) != len(outputs):
        raise InputError(f"`head` names {len(listed)} outputs, and the model's head has {len(outputs)}")
    return listed if isinstance(listed, list) else outputs


def places_in_head(network: Network, head: _Head, numbered_folders: bool) -> list[int]:
    """For each of the data's classes, the head's output for it."""
    classes, outputs = network.shape.outputs, network.outputs
    if network.shape.traits.label == "number":
        if len(outputs) != 1:
            raise _NoMatchError(
                f"the model's head has {len(outputs)} outputs, and {network.shape.task} needs one; set `head: new`"
            )
        return [0]
    outputs = _as_named(network, head)
    places = by_index(classes, len(outputs)) if head == "by-index" else by_name(classes, outputs)
    if head == "by-name" and None not in places:
        matches = [(name, place) for name, place in zip(classes, places, strict=True) if place is not None]
        _tell_matches(matches, outputs, own_head=network.own_head)
    if head == "by-name" and len(classes) == len(outputs):
        numbered = set(classes) == {str(place) for place in range(len(outputs))}
        if all(place is None for place in places) and (numbered or network.own_head):
            if numbered_folders:
                _refuse_numbered(classes)
            places = by_index(classes, len(outputs)) if numbered else list(range(len(classes)))
            pairs = [f"{name} = {outputs[place or 0]}" for name, place in zip(classes, places, strict=True)]
            problem = f"no names match, so the data's classes are taken as the head's outputs in order ({_few(pairs)})"
            notify(f"{problem}; if that is wrong, list the outputs under the model's `head`")
    if lost := [name for name, place in zip(classes, places, strict=True) if place is None]:
        raise _NoMatchError(
            f"{len(lost)} of the data's {len(classes)} classes ({_few(lost)}) match no single one of the model's "
            f"{len(outputs)} outputs ({_few(outputs)}). Under the model, set `head` to the list of its outputs as the "
            "data calls them, to `by-index` if labels are the outputs' numbers, or to `new` for geometry and probes"
        )
    return [place for place in places if place is not None]


def _tell_matches(matches: Sequence[tuple[str, int]], outputs: Sequence[str], *, own_head: bool) -> None:
    cure = "if that is wrong, list the outputs under the model's `head`"
    if own_head:
        pairs = _few([f"{name} = output {place}" for name, place in matches], _SHOWN)
        problem = f"the weights hold no class names, so their outputs are taken to be the published head's ({pairs})"
        notify(f"{problem}; {cure}")
    # Lists that agree place by place leave no doubt.
    if [place for _, place in matches] == list(range(len(outputs))):
        return
    if loose := [f"{name} = {outputs[place]}" for name, place in matches if is_synonym(name, outputs[place])]:
        problem = f"some classes match only one of an output's several names ({_few(loose, _SHOWN)})"
        notify(f"{problem}; if that is wrong, rename the class, as by its WordNet id")


def _refuse_numbered(classes: Sequence[str]) -> None:
    if all(map(str.isdecimal, classes)) and sorted(classes) != sorted(classes, key=int):
        text, numbers = a_few(sorted(classes), 5), a_few(sorted(classes, key=int), 5)
        raise InputError(
            "the classes are numbered folders, and the weights do not say in which order they were trained. Under the "
            f"model, set `head: text-order` if it was {text}, as torchvision's ImageFolder sorts them, or "
            f"`head: numeric-order` if it was {numbers}"
        )


@torch.no_grad()
def reordered(network: Network, places: list[int]) -> Network:
    """With the outputs at `places` first."""
    model, count = network.model, len(network.outputs)
    others = sorted(set(range(count)) - set(places))
    order = [*places, *others, *range(count, count + model.extra_outputs)]
    for parameter in nn.ModuleList([*model.linears, model.inner_classifiers]).parameters():
        parameter.data = parameter[order]
    outputs = [*network.shape.outputs, *(network.outputs[place] for place in others)]
    model.name_outputs(outputs)
    return replace(network, outputs=outputs)


def _few(names: Sequence[str], most: int = 4) -> str:
    """ImageNet's names hold commas."""
    return a_few(names, most, "; ")
