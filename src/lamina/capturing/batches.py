"""From whatever a loader yields to a call of the model."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, RandomSampler, SubsetRandomSampler

from lamina.errors import InputError

_LABELS = ("labels", "label", "targets", "target", "y")
_MASK = re.compile(r"((att|attn|attention|pad|padding|input|src|seq|token)_)?masks?|.*key_padding_mask")
_AS_DICTS = "yield dicts whose keys are the names that the model's forward takes, with the mask as `attention_mask`"


@dataclass(frozen=True)
class Batch:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    named: dict[str, Any]
    """All that the batch holds under a name: a key of its own, or the parameter that takes it."""
    labels: Any = None

    @property
    def main(self) -> Tensor:
        """The input that tells the samples apart."""
        given = self.named.get("input_ids", (self.args, self.kwargs))
        if not (found := tensors_in(given)):
            raise InputError(f"a batch holds no tensor for the model; tokenise texts and stack images, or {_AS_DICTS}")
        return next((tensor for tensor in found if tensor.ndim > 1), found[0])

    def gives(self, value: Any) -> bool:
        """Whether the model gets this tensor."""
        return any(value is tensor for tensor in tensors_in((self.args, self.kwargs)))

    def masks(self) -> dict[str, Tensor]:
        """All that has the name and the shape of a mask of padding, as `[samples, tokens]`."""
        named = ((key, one) for key, one in self.named.items() if isinstance(one, Tensor) and _MASK.fullmatch(str(key)))
        plain = ((key, one.flatten(1) if set(one.shape[1:-1]) == {1} else one) for key, one in named)
        return {key: one for key, one in plain if one.shape == self.main.shape[:2]}

    def changed(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        """With `change` made once to each tensor but the labels."""
        parts = (self.args, self.kwargs, self.named)
        made = {key: change(tensor) for key, tensor in {id(one): one for one in tensors_in(parts)}.items()}
        args, kwargs, named = _with_tensors(parts, made)
        return Batch(args, kwargs, named, self.labels)


def _with_tensors(value: Any, made: Mapping[int, Tensor]) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_tensors(item, made) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(_with_tensors(item, made) for item in value)
    return made.get(id(value), value)


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, Mapping | list | tuple):
        return [one for item in (value.values() if isinstance(value, Mapping) else value) for one in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


def in_order(batches: Any) -> Iterable[Any]:
    """A loader that shuffles is read in the order of its data set, so that rows pair with labels and other models."""
    if isinstance(batches, Tensor | np.ndarray | Mapping):
        return [batches]
    if (isinstance(batches, Dataset) and not isinstance(batches, IterableDataset)) or not isinstance(batches, Iterable):
        raise InputError(f"`batches` must yield batches, and is a {type(batches).__name__}; wrap it in a DataLoader")
    if type(batches) is not DataLoader:
        return batches
    sampler = batches.sampler
    if type(sampler) is SubsetRandomSampler:
        order = sampler.indices
    elif type(sampler) is RandomSampler and not sampler.replacement and len(sampler) == len(sampler.data_source):
        order = range(len(sampler))
    else:
        return batches
    kept = ("batch_size", "num_workers", "collate_fn", "drop_last", "worker_init_fn", "multiprocessing_context")
    return DataLoader(batches.dataset, sampler=order, **{name: getattr(batches, name) for name in kept})


def read_batch(given: Any, model: nn.Module) -> Batch:
    """On the model's device and in its precision. Tensors are copies, since a model may write to its input."""
    parameters = inspect.signature(model.forward).parameters
    items = [_as_tensor(item) for item in (given if isinstance(given, list | tuple) else [given])]
    if items and isinstance(items[0], Mapping):
        batch = _by_name({key: _as_tensor(value) for key, value in items[0].items()}, parameters, model)
        batch = replace(batch, labels=items[1]) if items[1:] else batch
        masks, places = list(batch.masks()), [name for name in parameters if _MASK.fullmatch(name)]
        if masks and places and not any(batch.gives(batch.named.get(key)) for key in (*masks, *places)):
            problem = f"the model would not get the batch's `{masks[0]}`, and would read the padding"
            raise InputError(f"{problem}; give it the name and the meaning that the model's forward has: {places}")
    else:
        batch = _by_position(items, parameters)
    weight = next((weight for weight in model.parameters() if weight.is_floating_point()), None)
    device = None if weight is None or weight.is_meta else weight.device

    def moved(tensor: Tensor) -> Tensor:
        dtype = weight.dtype if weight is not None and tensor.is_floating_point() else None
        return tensor.detach().to(device=device, dtype=dtype, copy=True)

    return batch.changed(moved)


def _by_position(items: list[Any], parameters: Mapping[str, inspect.Parameter]) -> Batch:
    """The model gets as many items as it requires, and the next item is the labels."""
    count = max(len(_required(parameters)), 1)
    args, rest = tuple(items[:count]), items[count:]
    batch = Batch(args, {}, dict(zip(parameters, args, strict=False)), rest[0] if rest else None)
    wide = [item for item in rest if isinstance(item, Tensor) and item.ndim > 1]
    tokens = batch.main.ndim == 3 or not batch.main.is_floating_point()
    masks = [item for item in wide if item.shape == batch.main.shape[:2] and bool(((item == 0) | (item == 1)).all())]
    if (masks and tokens) or (wide and rest[1:] and len(parameters) > count):
        raise InputError(
            f"a batch has {len(items)} parts, and nothing says which are inputs, masks or labels; {_AS_DICTS}"
        )
    return batch


def _by_name(named: dict[str, Any], parameters: Mapping[str, inspect.Parameter], model: nn.Module) -> Batch:
    required = _required(parameters)
    labels = next((named[key] for key in _LABELS if key in named), None)
    offered = {key: value for key, value in named.items() if key in required or key not in _LABELS}
    tensors = {key: value for key, value in offered.items() if isinstance(value, Tensor)}
    kwargs = {key: offered[key] for key in parameters if key in offered}
    if len(required) == 1 and required[0] not in named:
        inputs = [value for key, value in tensors.items() if value.ndim > 1 and "mask" not in key and key not in kwargs]
        hint = f"{required[0]} {parameters[required[0]].annotation}".lower()
        whole = len(inputs) != 1 or any(word in hint for word in ("batch", "dict", "mapping"))
        return Batch((named if whole else inputs[0],), kwargs, named, labels)
    # transformers' own models name their inputs, and hand any other keyword down to the attention.
    open_ended = any(one.kind is one.VAR_KEYWORD for one in parameters.values())
    if open_ended and not model.forward.__module__.startswith("transformers."):
        kwargs |= tensors
    if not kwargs or set(required) - set(kwargs):
        raise InputError(f"a batch has the keys {list(named)}, and the model takes {list(parameters)[:6]}; rename them")
    return Batch((), kwargs, named, labels)


def _required(parameters: Mapping[str, inspect.Parameter]) -> list[str]:
    single = (one for one in parameters.values() if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD))
    return [one.name for one in single if one.default is one.empty]


def _as_tensor(value: Any) -> Any:
    return torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) and value.dtype.kind in "fiub" else value
