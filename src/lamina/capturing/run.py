"""Running a model over batches, and pooling what its layers give."""

import contextlib
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, default_collate

from lamina.capturing import padding
from lamina.capturing.batches import Batch, in_order, read_batch
from lamina.capturing.choice import chosen_names, unwrapped
from lamina.capturing.survey import Call, Layer, Survey, before, hidden_in, survey, watch
from lamina.errors import InputError
from lamina.measures.features import Features, pooling_named
from lamina.measures.summary import Array
from lamina.models.heap import return_free_memory

Pooling = str | Callable[[Tensor], Tensor]
_OWN_POOLING = "choose other `layers`, or pass a function as `pooling` that makes it [samples, width]"


def capture(model: nn.Module, batches: Any, layers: Any, pooling: Pooling) -> Features:
    if not isinstance(model, nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise InputError(f"the model must be a torch.nn.Module that takes hooks, and is a {type(model).__name__}")
    if not callable(pooling):
        pooling_named(pooling)
    model = unwrapped(model)
    names, plan = chosen_names(model, layers), None
    pieces: dict[str, list[Array]] = defaultdict(list)
    labels: list[Array | None] = []
    digests: list[int] = []
    with _left_as_found(model):
        for given in in_order(batches):
            batch = read_batch(given, model)
            # A function gets no mask, so it counts on the padding being where the batch has it.
            batch = batch if callable(pooling) else padding.padded_on_the_right(batch, model)
            del given
            plan = plan or survey(model, batch, names, found=layers is None)
            if plan.samples and isinstance(batches, DataLoader) and batches.collate_fn is default_collate:
                raise InputError(
                    "the loader puts samples first, and the model takes tokens first (batch_first=False); "
                    "pass `(x.transpose(0, 1) for x in loader)`"
                )
            digests += _digests(batch, plan)
            labels.append(_labels(batch.labels, batch.main.shape[plan.samples]))
            for name, piece in _Pass(model, batch, plan, pooling).run().items():
                if pieces[name] and pieces[name][0].shape[1] != piece.shape[1]:
                    raise InputError(f"the width of '{name}' differs between batches; use a `pooling` such as 'mean'")
                pieces[name].append(piece)
            del batch
            return_free_memory()
    if plan is None:
        raise InputError("`batches` yields nothing; a generator is spent after one use, so make it again")
    features = Features((layer.name, np.concatenate(pieces.pop(layer.name))) for layer in plan.layers.values())
    features.digests = np.array(digests)
    if pooling != "tokens" and len(known := [part for part in labels if part is not None]) == len(labels):
        features.labels = np.concatenate(known)
    return features


@contextlib.contextmanager
def _left_as_found(model: nn.Module) -> Iterator[None]:
    """Within this, the model evaluates eagerly, with every hook heard."""
    with contextlib.ExitStack() as restore, torch.no_grad():
        for module in model.modules():
            # Not by `eval()`, which a model may have given effects of its own.
            restore.callback(setattr, module, "training", module.training)
            module.training = False
            for name, buffer in module.named_buffers(recurse=False):
                if name not in module._non_persistent_buffers_set and not nn.parameter.is_lazy(buffer):
                    restore.callback(_put_back, buffer, buffer._version, buffer.clone())
        # The fused path of torch's encoder passes nested tensors, and skips the modules within a block.
        restore.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        if "torch._dynamo" in sys.modules:  # Or else nothing is compiled.
            restore.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def _put_back(buffer: Tensor, version: int, value: Tensor) -> None:
    if buffer._version != version:
        buffer.data = value


class _Pass:
    """One batch through the model. Each output is pooled as it is made, so that none is kept."""

    def __init__(self, model: nn.Module, batch: Batch, plan: Survey, pooling: Pooling) -> None:
        self.model, self.batch, self.plan, self.pooling = model, batch, plan, pooling
        self.rows = batch.main.shape[plan.samples]
        self.attentions = [module for module in model.modules() if isinstance(module, nn.MultiheadAttention)]
        self.heard: Tensor | None = None
        """The mask that torch's own attention last got, which a model may have made by itself."""
        self.attended, self.unmasked = not self.attentions, False
        self.early: list[tuple[Layer, Tensor]] = []
        """Outputs that wait for the first attention."""
        self.pooled: dict[str, Array] = {}

    def run(self) -> dict[str, Array]:
        with before(self.attentions, self._attend):
            calls = watch(self.model, self.batch, self.plan.calls, self._see)
        if calls != self.plan.calls:
            raise InputError(
                "the model calls these layers more often for one batch than another; choose other `layers`"
            )
        self._release()
        if self.unmasked:
            padding.tell_unmasked(self.batch, self.model)
        return self.pooled

    def _attend(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        given = dict(zip(("query", "key", "value", "key_padding_mask"), args, strict=False)) | kwargs
        if given["query"] is given["key"] or torch.equal(given["query"], given["key"]):
            self.heard = None if (padded := given.get("key_padding_mask")) is None else padded == 0
        self._release()

    def _release(self) -> None:
        self.attended = True
        while self.early:
            self._keep(*self.early.pop())

    def _see(self, call: Call, output: Any) -> None:
        if layer := self.plan.layers.get(call):
            hidden = hidden_in(output, layer.name)
            if self.attended:
                self._keep(layer, hidden)
            else:
                self.early.append((layer, hidden.clone()))

    def _keep(self, layer: Layer, hidden: Tensor) -> None:
        hidden = hidden.to(torch.promote_types(hidden.dtype, torch.float32))
        pooled = self.pooling(hidden.clone()) if callable(self.pooling) else self._pool(layer, hidden, self.pooling)
        if not isinstance(pooled, Tensor) or pooled.ndim != 2:
            raise InputError(f"`pooling` must return a tensor of [samples, width], and does not for '{layer.name}'")
        self.pooled[layer.name] = pooled.numpy(force=True).copy()

    def _pool(self, layer: Layer, hidden: Tensor, pooling: str) -> Tensor:
        gives = f"'{layer.name}' gives {list(hidden.shape)} for {self.rows} samples"
        if layer.samples is None or hidden.shape[layer.samples] != self.rows:
            raise InputError(f"{gives}, with no axis for them; {_OWN_POOLING}")
        if hidden.ndim == 2:
            return hidden
        if layer.channels in (None, layer.samples):
            raise InputError(f"{gives}, and nothing shows which axis holds the channels; {_OWN_POOLING}")
        if hidden.ndim > 3 and pooling in ("first", "last"):
            raise InputError(f"{gives}, a map, which has no {pooling} token; use pooling='mean'")
        positions = hidden.movedim((layer.samples, layer.channels or 0), (0, -1)).flatten(1, -2)
        mask = padding.fitted(self._mask(layer), positions, self.model, layer.name)
        return pooling_named(pooling)(positions) if mask is None else _without_padding(positions, mask, pooling)

    def _mask(self, layer: Layer) -> Tensor | None:
        mask = padding.mask_of(self.batch, layer.name) if self.heard is None else self.heard
        if mask is None and not padding.reads_target(self.batch, layer.name):
            mask = padding.unnamed_mask(self.batch, attends=bool(self.attentions))
        self.unmasked |= mask is None
        return mask


def _without_padding(positions: Tensor, mask: Tensor, pooling: str) -> Tensor:
    if pooling == "mean":
        return positions.masked_fill(~mask[..., None], 0).sum(dim=1) / mask.sum(dim=1, keepdim=True)
    if pooling == "tokens":
        return positions[mask]
    if pooling == "flatten":
        raise InputError("pooling='flatten' would count padding as features; use 'mean' or 'tokens'")
    counts = mask.cumsum(dim=1)
    return positions[mask & (counts == (1 if pooling == "first" else counts[:, -1:]))]


def _digests(batch: Batch, plan: Survey) -> list[int]:
    """Of each sample's input, without its padding."""
    rows, mask = batch.main.movedim(plan.samples, 0).cpu(), padding.mask_of(batch)
    kept = list(rows)
    if mask is not None and mask.shape == rows.shape[:2]:
        kept = [row[own] for row, own in zip(rows, mask.cpu(), strict=True)]
    return [zlib.crc32((row.float() if row.is_floating_point() else row).numpy().tobytes()) for row in kept]


def _labels(labels: Any, rows: int) -> Array | None:
    """None unless there is one label for each sample."""
    if isinstance(labels, Tensor):
        labels = (labels.double() if labels.is_floating_point() else labels).numpy(force=True).copy()
    elif isinstance(labels, list | tuple) and all(isinstance(label, str | int) for label in labels):
        labels = np.array(labels)
    return labels if isinstance(labels, np.ndarray) and labels.shape == (rows,) else None
