"""Finding a network's stack of blocks from its modules alone."""

import string
from collections.abc import Iterator

from torch import nn

_Members = dict[str, nn.Module]


def find_blocks(network: nn.Module, depth: int | None = None) -> list[str]:
    """The blocks' names, in order; none if it has no stack. `depth` is their number, if a configuration gives it.

    The stack is the list of modules with the most weights. Where that is a list of stages, it is the stages' blocks.
    """
    lists = sorted(_lists(network, ""), key=lambda members: len(members) == depth)
    if lists and len(lists[-1]) == depth:
        return list(max((members for members in lists if len(members) == depth), key=_weights))
    if not lists:
        return []
    kinds = {type(member) for member in max(lists, key=_weights).values()}
    alike = [members for members in lists if kinds & {type(member) for member in members.values()}]
    if len(alike) == 1 and (stages := _stages(alike[0])):
        alike = stages
    return [name for members in alike for name in members]


def _lists(module: nn.Module, prefix: str) -> Iterator[_Members]:
    """The outermost ones. A list's lone layers, such as a norm between two stages, are not its members."""
    children = {f"{prefix}{name}": child for name, child in module.named_children()}
    stems = {(name.rstrip(string.digits), type(child)) for name, child in children.items()}
    numbered = len(stems) == 1 and all(name[-1].isdigit() for name in children)
    members = {name: child for name, child in children.items() if _has_several_layers(child)}
    if members and (numbered or isinstance(module, nn.ModuleList | nn.Sequential)):
        yield members
        return
    for name, child in members.items():
        yield from _lists(child, f"{name}.")


def _stages(members: _Members) -> list[_Members]:
    """The blocks of each, if the members are stages: they differ in size, and consist mostly of a list."""
    sizes = [_weights({name: member}) for name, member in members.items()]
    inner = [max(_lists(member, f"{name}."), key=_weights, default={}) for name, member in members.items()]
    if len(set(sizes)) > 1 and 2 * sum(map(_weights, inner)) > sum(sizes):
        return [blocks for blocks in inner if blocks]
    return []


def _has_several_layers(module: nn.Module) -> bool:
    layers = (part for part in module.modules() if any(weight.ndim > 1 for weight in part.parameters(recurse=False)))
    return next(layers, None) is not None and sum(bool(part._parameters) for part in module.modules()) > 1


def _weights(members: _Members) -> int:
    return sum(weight.numel() for member in members.values() for weight in member.parameters())
