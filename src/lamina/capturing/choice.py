"""Which modules to read: the model's blocks, or those that the user names."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from torch import nn

from lamina.errors import InputError, suggest
from lamina.models.general.stack import find_blocks

_LISTS = (nn.ModuleList, nn.ModuleDict)


def unwrapped(model: nn.Module) -> nn.Module:
    """Without the wrappers of `torch.compile` and of data parallelism."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    return unwrapped(inner) if (inner := model._modules.get("_orig_mod")) is not None else model


def modules_of(model: nn.Module) -> dict[str, nn.Module]:
    """By the names that they have without any wrapper. A module that is held at several places has several."""
    return {_plain(name): module for name, module in model.named_modules(remove_duplicate=False)}


def chosen_names(model: nn.Module, layers: Any) -> list[str]:
    """`layers` holds modules, their names, or patterns in which `*` stands for any part of a name between dots."""
    modules = modules_of(model)
    if layers is None:
        return _found(model)
    several = isinstance(layers, _LISTS) or (isinstance(layers, Iterable) and not isinstance(layers, str | nn.Module))
    names = [name for layer in (layers if several else [layers]) for name in _matches(layer, modules)]
    if not names:
        raise InputError("`layers` names no module; leave it out for the model's blocks")
    return list(dict.fromkeys(names))


def _found(model: nn.Module) -> list[str]:
    if names := _blocks(model):
        # A list may hold one block at several places.
        blocks, lists = set(map(model.get_submodule, names)), dict.fromkeys(name.rpartition(".")[0] for name in names)
        names = [name for one in lists for name, part in _children(one, model.get_submodule(one)) if part in blocks]
    else:
        # Those before the first weight would only show the input.
        steps = list(_steps("", model))
        first = next((at for at, (_, step) in enumerate(steps) if list(step.parameters())), len(steps))
        names = [name for name, step in steps[first:] if not isinstance(step, nn.Dropout | nn.Identity | nn.Flatten)]
    if not names:
        raise InputError('the model has no blocks; name its modules under `layers`, or pass layers="" for its output')
    return [_plain(name) for name in names]


def _blocks(model: nn.Module) -> list[str]:
    """A lone block only holds the stack, as in `Sequential(embedding, encoder, head)`."""
    names = find_blocks(model)
    if len(names) == 1 and (inner := _blocks(model.get_submodule(names[0]))):
        return [f"{names[0]}.{name}" for name in inner]
    return names if names[1:] or not isinstance(model, nn.Sequential) else []


def _children(name: str, module: nn.Module) -> list[tuple[str, nn.Module]]:
    """Unlike `named_children`, this lists a module at each place that holds it."""
    return [(f"{name}.{key}".lstrip("."), child) for key, child in module._modules.items() if child is not None]


def _steps(name: str, module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """The layers of a plain network, which repeats no block."""
    for place, child in _children(name, module):
        yield from _steps(place, child) if isinstance(child, (nn.Sequential, *_LISTS)) else [(place, child)]


def _matches(layer: Any, modules: dict[str, nn.Module]) -> list[str]:
    if isinstance(layer, nn.Module):
        names = [name for name, module in modules.items() if module is unwrapped(layer)]
        if not names:
            raise InputError(f"the {type(layer).__name__} under `layers` is no part of the model")
    elif isinstance(layer, str):
        forms = (_plain(layer), _plain(layer).removeprefix("module."))
        patterns = (re.escape(form).replace(r"\*", "[^.]+") for form in forms)
        names = next(filter(None, ([name for name in modules if re.fullmatch(one, name)] for one in patterns)), [])
        if not names:
            raise InputError(f"the model has no module '{layer}'; {suggest(layer, filter(None, modules))}")
    else:
        raise InputError(f"`layers` takes modules or their names, as `model.named_modules()` gives them; got {layer!r}")
    # A list is never called, so it stands for its members.
    members: list[str] = []
    for name in names:
        module = modules[name]
        members += [member for member, _ in _children(name, module)] if isinstance(module, _LISTS) else [name]
    return members


def _plain(name: str) -> str:
    return ".".join(part for part in name.split(".") if part != "_orig_mod")
