"""Running a network over a split, and caching every layer."""

import contextlib
import functools
import itertools
import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from lamina.activations.classifier import Linear, write_classifiers
from lamina.activations.parquet import ALSO_NAME, FeatureWriter
from lamina.activations.scores import ScoreWriter
from lamina.errors import InputError
from lamina.models.heap import return_free_memory
from lamina.models.layered import LayeredModel, State
from lamina.models.network import Network
from lamina.study.specs import CacheOptions
from lamina.tasks.examples import GPU_BATCH_SCALE, SplitExamples
from lamina.tasks.scoring import stack_layers
from lamina.tasks.task import Batch, Scores, Task, on_device


@dataclass(frozen=True)
class _Piece:
    """Some rows of a cache."""

    columns: dict[str, NDArray[Any]]
    features: dict[int, NDArray[Any]]
    ids: NDArray[Any]
    """Of the samples that `labels` and `scores` belong to."""
    labels: NDArray[Any]
    scores: Scores
    also: dict[int, NDArray[Any]]
    """The features under a second pooling, if one is asked for."""

    def __len__(self) -> int:
        return len(self.columns["sample_id"])

    @property
    def rows(self) -> NDArray[Any]:
        """For each sample, the id of the split's row that it is, or is a part of."""
        return self.columns.get("row", self.columns["sample_id"])

    def bytes_a_row(self, precision: str, also_share: float) -> float:
        first, second = (sum(values.size for values in one.values()) for one in (self.features, self.also))
        features = (first + also_share * second) * np.dtype(precision).itemsize
        others = [*self.columns.values(), *self.scores.values(), *((self.ids, self.labels) if self.scores else ())]
        return float(features + sum(values.nbytes for values in others)) / len(self)


@torch.no_grad()
def cache_layers(
    network: Network,
    task: Task,
    examples: SplitExamples,
    folder: Path,
    options: CacheOptions,
    *,
    threads: int = 1,
    announce: Callable[[int], None] = lambda size: None,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> int:
    """Write the features of layers 0 to L and, if the head is trained, its scores. Returns the number of rows.

    `announce` is told the size of the files, in bytes, before anything is written.
    """
    row_ids = examples.split.column("sample_id")
    most = min(filter(None, [options.max_rows, options.also.max_rows]), default=None) if options.also else None
    also_ids = row_ids[examples.subset(most).rows] if options.also else np.empty(0, int)
    examples = examples.narrowed(options.max_rows, options.skip_first)
    device = next(network.model.parameters()).device
    groups = list(examples.groups(GPU_BATCH_SCALE if device.type == "cuda" else 1))
    batches = on_device(examples, itertools.chain.from_iterable(groups), device, threads)
    layers, total, done = _kept_layers(network, options), examples.samples, 0
    row_groups = examples.split.column("group") if examples.split.has("group") else None

    def pieces() -> Iterator[_Piece]:
        nonlocal done
        for batch in batches:
            piece = _run(network, task, batch, layers, options)
            if row_groups is not None:
                piece.columns["group"] = row_groups[np.searchsorted(row_ids, piece.rows)]
            if not done:
                announce(size := round(total * piece.bytes_a_row(options.precision, len(also_ids) / total)))
                _check_room(folder, size)
            if device.type == "cpu" and "tokens" in batch.inputs:
                return_free_memory()  # Batches of ever new shapes would double the heap.
            progress(done := done + len(piece), total)
            yield piece

    stream = pieces()
    writer = functools.partial(FeatureWriter, rows=examples.name, precision=options.precision)
    with (
        writer(folder) as features,
        writer(folder / ALSO_NAME) if options.also else contextlib.nullcontext() as also,
        ScoreWriter(folder) as scores,
    ):
        for group in groups:
            piece = _in_order(itertools.islice(stream, len(group)))
            features.write(piece.columns, piece.features)
            if also:
                kept = np.isin(piece.rows, also_ids)
                also.write(
                    {name: values[kept] for name, values in piece.columns.items()},
                    {layer: values[kept] for layer, values in piece.also.items()},
                )
            if piece.scores:
                scores.write(piece.ids, piece.labels, piece.scores)
    if options.pooling == "classifier" and _has_classifier(network):
        write_classifiers(folder, {layer: _classifier(network.model, layer) for layer in layers})
    return done


def _run(network: Network, task: Task, batch: Batch, layers: set[int], options: CacheOptions) -> _Piece:
    model, scores = network.model, []
    poolings = [options.pooling, *([options.also.pooling] if options.also else [])]
    features: list[dict[int, NDArray[Any]]] = [{}, {}]
    scored, depth = model.readout_layers if network.has_trained_head else (), model.depth
    state = model.embed(batch.inputs)
    for layer in range(depth + 1):
        state = model.block(layer, state) if layer else state
        with contextlib.nullcontext() if options.norm or layer == depth else model.without_final_norm():
            for pooling, found in zip(poolings if layer in layers else (), features, strict=False):
                # Copied at once, since a later block may work in place. On a GPU, the copy only joins the queue.
                pooled = _features(network, task, state, batch, pooling)
                found[layer] = pooled.to("cpu", torch.float32, copy=True, non_blocking=pooled.is_cuda).numpy()
            if layer in scored:
                scores.append({name: value.clone() for name, value in task.score(model, state, batch).items()})
    if state.hidden.is_cuda:
        torch.cuda.synchronize(state.hidden.device)
    stacked = stack_layers(scores) if scores else {}
    return _Piece(task.columns(model, batch), features[0], *task.samples(batch), stacked, features[1])


def _features(network: Network, task: Task, state: State, batch: Batch, pooling: str) -> Tensor:
    model = network.model
    if pooling != "classifier" or not _has_classifier(network):
        return task.features(model, state, batch, "readout" if pooling == "classifier" else pooling)
    return task.of_samples(torch.cat(model.classifier_inputs(state), dim=-1), batch)


def _classifier(model: LayeredModel, layer: int) -> Linear:
    """Several classifiers, as in a distilled DeiT, are averaged: that is one classifier of their joined inputs."""
    with model.classifiers_of(layer):
        linears = model.linears
        weight = torch.cat([linear.weight for linear in linears], dim=1).float()
        bias = sum((linear.bias for linear in linears if linear.bias is not None), weight.new_zeros(len(weight)))
    return (weight / len(linears)).cpu().numpy(), (bias / len(linears)).cpu().numpy()


def _has_classifier(network: Network) -> bool:
    return network.has_trained_head and bool(network.model.classifiers)


def _in_order(group: Iterable[_Piece]) -> _Piece:
    """Batches that were sorted by length, joined and put back in the order of their ids."""
    pieces = list(group)
    if len(pieces) == 1 and (np.diff(pieces[0].ids) > 0).all():
        return pieces[0]
    order = np.argsort(np.concatenate([piece.columns["sample_id"] for piece in pieces]))
    scored = np.argsort(np.concatenate([piece.ids for piece in pieces]))

    def joined(parts: Iterable[NDArray[Any]], order: NDArray[Any] = order, axis: int = 0) -> NDArray[Any]:
        return np.concatenate(list(parts), axis).take(order, axis)

    return _Piece(
        {name: joined(piece.columns[name] for piece in pieces) for name in pieces[0].columns},
        {layer: joined(piece.features.pop(layer) for piece in pieces) for layer in list(pieces[0].features)},
        joined((piece.ids for piece in pieces), scored),
        joined((piece.labels for piece in pieces), scored),
        {name: joined((piece.scores[name] for piece in pieces), scored, axis=1) for name in pieces[0].scores},
        {layer: joined(piece.also.pop(layer) for piece in pieces) for layer in list(pieces[0].also)},
    )


def _kept_layers(network: Network, options: CacheOptions) -> set[int]:
    depth = network.model.depth
    if options.layers and max(options.layers) > depth:
        raise InputError(f"`cache.layers` asks for layer {max(options.layers)}, and the model has {depth}; remove it")
    layers = {*(options.layers or range(depth)), depth}
    if options.pooling == "classifier":
        return layers & {*network.model.readout_layers} if _has_classifier(network) else {depth}
    return layers


def _check_room(folder: Path, size: int) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"the cache will take {in_units(size)}, and the disk of {folder} has {in_units(free)} free; make room, or "
            "under `run.cache` set `max_rows`, `layers` or `precision: float16`"
        )


def in_units(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
