"""Models in half precision. Only the network works in it: whatever it hands to lamina is float32.

Widening loses nothing, so a state that goes back into the network is the very one that came out.
"""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn.functional import embedding, linear
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

from lamina.errors import InputError, notify
from lamina.models.heap import return_free_memory

if TYPE_CHECKING:
    from lamina.models.layered import Inputs, LayeredModel, Operation, State

HALVES = (torch.bfloat16, torch.float16)
_ROUGH = 0.05
"""The total variation distance from float32's prediction beyond which a precision gets a notice."""
_AT_ONCE = 2**22
"""How many of a matrix's weights are widened at a time."""


def usual_dtype(tensors: Iterable[Tensor]) -> torch.dtype:
    """The half precision that most of the numbers have, or else float32."""
    counts: Counter[torch.dtype] = Counter()
    for tensor in tensors:
        counts[tensor.dtype if tensor.dtype in HALVES else torch.float32] += tensor.numel()
    return max(counts, key=counts.__getitem__, default=torch.float32)


def exactly(model: "LayeredModel") -> contextlib.AbstractContextManager[Any]:
    """Within this, the weights as they are give float32 results, so a check needs no room for rounding.

    A tolerance wide enough for bfloat16 would pass a mask that leaks. No more than one layer is widened at a time.
    """
    return Widening() if model.dtype in HALVES else contextlib.nullcontext()


class Widening(TorchFunctionMode):
    _widened = 0

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is linear and not kwargs and args[1].numel() > _AT_ONCE:
            rows = max(1, _AT_ONCE // args[1].shape[1])
            output = torch.cat([linear(args[0].float(), self._wide(part)) for part in args[1].split(rows)], dim=-1)
            return output if len(args) < 3 or args[2] is None else output + args[2]
        given = (args, kwargs or {})
        # Looking a weight up, or asking for its shape, needs no wide copy of it.
        mixed = func is not embedding and any(getattr(one, "dtype", 0) == torch.float32 for one in tree_leaves(given))
        args, kwargs = tree_map(lambda one: self._wide(one) if mixed or isinstance(one, torch.dtype) else one, given)
        return self._wide(func(*args, **kwargs))

    def _wide(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return torch.float32 if isinstance(value, torch.dtype) and value in HALVES else value
        if value.dtype not in HALVES:
            return value
        self._widened += value.numel()
        if self._widened > _AT_ONCE:
            self._widened = 0
            return_free_memory()
        return value.float()


def cast_at_the_edges(model: "LayeredModel") -> None:
    """On the instance, so that a family's methods, which may call those of its base, stay in its own precision."""
    model.streams = (model.dtype, model.dtype)
    edges: dict[str, Callable[..., Any]] = {
        "embed": _embed,
        "block": _block,
        "readout": _readout,
        "own_output": _own_output,
        "require": _require,
    }
    vars(model).update({name: functools.partial(edge, model) for name, edge in edges.items()})


@torch.no_grad()
def check_in_own_precision(model: "LayeredModel", example: "Inputs", name: str) -> None:
    """Also learns `streams`, since some models keep the sum of their blocks in float32."""
    kind, dtype = type(model), model.dtype
    state = kind.embed(model, _narrow(example, dtype))
    first = state.hidden.dtype
    for layer in range(1, model.depth + 1):
        state = kind.block(model, layer, state)
    model.streams = (first, state.hidden.dtype)
    logits = model.readout(state)
    if not state.hidden.isfinite().all() or logits.isnan().any() or logits.isposinf().any():
        raise InputError(f"'{name}' overflows in {dtype_name(dtype)}; set its `dtype` to bfloat16 or float32")
    with exactly(model):
        exact = model(example)
    if (moved := float((logits.softmax(dim=-1) - exact.softmax(dim=-1)).abs().sum(dim=-1).mean()) / 2) > _ROUGH:
        notify(
            f"rounding to {dtype_name(dtype)} moves {moved:.0%} of the probability that the model gives on a trial "
            "input, so its figures may be far from those of float32; choose another `dtype`"
        )


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _narrow(inputs: "Inputs", dtype: torch.dtype) -> "Inputs":
    return {key: value.to(dtype) if value.is_floating_point() else value for key, value in inputs.items()}


def _embed(model: "LayeredModel", inputs: "Inputs") -> "State":
    state = type(model).embed(model, _narrow(inputs, model.dtype))
    return state.holding(state.hidden.float())


def _block(model: "LayeredModel", layer: int, state: "State", *more: Any) -> "State":
    state = type(model).block(model, layer, state.holding(state.hidden.to(model.streams[layer > 1])), *more)
    return state.holding(state.hidden.float())


def _readout(model: "LayeredModel", state: "State") -> Tensor:
    return type(model).readout(model, state.holding(state.hidden.to(model.streams[1]))).float()


def _own_output(model: "LayeredModel", inputs: "Inputs") -> Tensor:
    return type(model).own_output(model, _narrow(inputs, model.dtype)).float()


def _require(model: "LayeredModel", operation: "Operation") -> None:
    if operation == "training":
        problem = f"weights in {dtype_name(model.dtype)} cannot be trained, since small updates would be rounded away"
        raise InputError(f"{problem}; set the model's `dtype` to float32")
    with exactly(model):
        type(model).require(model, operation)
