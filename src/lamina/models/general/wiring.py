"""Watching one forward pass, to learn how a network's modules are joined."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from lamina.models.state_dicts import is_under


class UnsupportedError(Exception):
    """Why a model cannot be taken apart, as a clause. Whoever knows the model's name makes an InputError of it."""


@dataclass(frozen=True)
class Call:
    """A module's arguments. The first tensor among them is the hidden state."""

    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    @property
    def hidden(self) -> Any:
        return next((value for value in (*self.args, *self.kwargs.values()) if isinstance(value, Tensor)), None)

    def swapping(self, old: Any, new: Any) -> "Call":
        args = tuple(new if value is old else value for value in self.args)
        return Call(args, {key: new if value is old else value for key, value in self.kwargs.items()})

    def on(self, module: Callable[..., Any], hidden: Tensor) -> Any:
        """Another argument may be the same tensor, as where every block is also given the embedding."""
        args, kwargs, own = list(self.args), dict(self.kwargs), self.hidden
        if (place := next((place for place, value in enumerate(args) if value is own), None)) is not None:
            args[place] = hidden
        else:
            kwargs[next(key for key, value in kwargs.items() if value is own)] = hidden
        return module(*args, **kwargs)


def hidden_of(output: Any) -> Any:
    """A block returns its hidden state alone, or first."""
    return output[0] if isinstance(output, tuple | list) else output


def with_hidden(output: Any, hidden: Tensor) -> Any:
    return (hidden, *output[1:]) if isinstance(output, tuple | list) else hidden


@dataclass(frozen=True)
class Result:
    """The form of what a module returns."""

    rest: tuple[Any, ...] | None
    """What follows the hidden state in a tuple, with None for each tensor."""
    shape: tuple[int, ...] | None
    """That of a row, if it is not the input's."""

    def holding(self, hidden: Tensor) -> Any:
        return hidden if self.rest is None else (hidden, *self.rest)


@dataclass(frozen=True)
class Wiring:
    """All by name, so that it outlasts loading other weights, moving the model and dropping blocks."""

    lists: Sequence[str]
    """The modules whose children are the blocks."""
    lone: Sequence[str]
    """Their other children."""
    front: Sequence[str]
    """What runs before the first block."""
    before: Mapping[str, Sequence[str]]
    """For a block, the modules that lead to it from the block before, such as a stage's downsampling."""
    tail: Sequence[str]
    """What runs after the last block."""
    results: Mapping[str, Result]
    first_leads: bool
    """Whether the first block hands later ones more than the hidden state, as T5's does its position bias."""
    shapes: Sequence[tuple[int, ...]]
    """Of a row at layers 0 to L."""
    linears: Sequence[str]
    """Within the first block, the linear layers that give the hidden state's width, in the order in which they run."""
    patches: int | None
    """The positions in the last map that a convolution makes before the first block."""


@dataclass
class _Seen:
    name: str
    call: Call
    output: Any = None


@contextlib.contextmanager
def _watching(network: nn.Module) -> Iterator[list[_Seen]]:
    """Each call of a module, in the order in which they begin."""
    seen: list[_Seen] = []
    running: list[_Seen] = []
    names = {module: name for name, module in network.named_modules()}

    def begin(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        seen.append(_Seen(names[module], Call(args, kwargs)))
        running.append(seen[-1])

    def end(_: nn.Module, __: Any, output: Any) -> None:
        running.pop().output = output

    with contextlib.ExitStack() as hooks:
        for module in names:
            hooks.enter_context(module.register_forward_pre_hook(begin, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(end))
        yield seen


def survey(network: nn.Module, blocks: Sequence[str], forward: Callable[[], Any]) -> Wiring:
    """`forward` runs the network on one row."""
    if not blocks:
        raise UnsupportedError("it has no stack of blocks")
    built = list(network.modules())
    with _watching(network) as seen:
        forward()
    if list(network.modules()) != built:
        raise UnsupportedError(
            "it rebuilds its layers to suit each input, as BigBird does without `args: {attention_type: original_full}`"
        )
    holders = {name.rsplit(".", cut)[0] for name in blocks for cut in range(1, name.count(".") + 1)} | {""}
    outer = [one for one in seen if one.name not in holders and _nearest(one.name, holders, network)]
    places = [place for place, one in enumerate(outer) if one.name in blocks]
    ran = [outer[place] for place in places]
    if [one.name for one in ran] != list(blocks):
        raise UnsupportedError("its blocks do not run once each, one after the other")
    if not all(isinstance(value, Tensor) for one in ran for value in (one.call.hidden, hidden_of(one.output))):
        raise UnsupportedError("its blocks do not take and give one hidden state")
    between = {outer[end].name: _chain(outer[start : end + 1]) for start, end in itertools.pairwise(places)}
    steps = [*ran, *itertools.chain.from_iterable(between.values())]
    front, tail = ([one.name for one in part] for part in (outer[: places[0]], outer[places[-1] + 1 :]))
    lists = list(dict.fromkeys(name.rpartition(".")[0] for name in blocks))
    children = (f"{name}.{child}" for name in lists for child, _ in network.get_submodule(name).named_children())
    shapes = [tuple(hidden.shape[1:]) for hidden in (ran[0].call.hidden, *(hidden_of(one.output) for one in ran))]
    if any(hidden_of(one.output).shape[0] != 1 for one in ran):
        raise UnsupportedError("its hidden states do not have a row for each input")
    kinds = {name: type(module).__name__ for name, module in network.named_modules()}
    convolved = [one for one in seen if is_under(one.name, front) and "Conv2d" in kinds[one.name]]
    return Wiring(
        lists=lists,
        lone=[name for name in children if name not in blocks],
        front=[name for name in front if [one.name for one in outer].count(name) == 1],
        before={name: [one.name for one in chain] for name, chain in between.items() if chain},
        tail=tail,
        results={one.name: _result(one) for one in steps},
        first_leads=len(ran) > 1 and _is_handed_on(ran[0].output, ran[1].call),
        shapes=shapes,
        linears=[
            one.name.removeprefix(f"{blocks[0]}.")
            for one in seen
            if is_under(one.name, blocks[:1])
            and kinds[one.name].endswith(("Linear", "Conv1D"))
            and one.output.shape[-1] == shapes[1][-1]
        ],
        patches=convolved[-1].output[0, 0].numel() if convolved else None,
    )


def _nearest(name: str, holders: set[str], network: nn.Module) -> bool:
    """Whether only lists, which are never called, stand between a module and one that holds the blocks."""
    parent = name.rpartition(".")[0]
    return parent in holders or (
        isinstance(network.get_submodule(parent), nn.ModuleList | nn.ModuleDict) and _nearest(parent, holders, network)
    )


def _chain(calls: Sequence[_Seen]) -> list[_Seen]:
    """Of the calls between two blocks, those that pass the hidden state from the one to the other."""
    hidden, chain = hidden_of(calls[0].output), []
    for one in calls[1:-1]:
        if one.call.hidden is hidden and isinstance(later := hidden_of(one.output), Tensor) and later is not hidden:
            hidden = later
            chain.append(one)
    return chain if calls[-1].call.hidden is hidden else []


def _result(one: _Seen) -> Result:
    shape, is_tuple = hidden_of(one.output).shape, isinstance(one.output, tuple | list)
    rest = tuple(None if isinstance(value, Tensor) else value for value in one.output[1:]) if is_tuple else None
    return Result(rest, None if shape == one.call.hidden.shape else tuple(shape[1:]))


def _is_handed_on(output: Any, call: Call) -> bool:
    extras = [value for value in output[1:] if isinstance(value, Tensor)] if isinstance(output, tuple | list) else []
    return any(value is extra for extra in extras for value in (*call.args, *call.kwargs.values()))
