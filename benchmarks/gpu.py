"""Training, caching and CKA on one GPU, in wall time. It downloads nothing.

Without a GPU it runs at toy size, which shows that the code works and says nothing of its speed.
"""

import functools
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import timm
import torch

import lamina
from benchmarks._features import residual_stream
from benchmarks._photographs import CROP, Photographs
from benchmarks.harness import Figure, Timings, interleaved
from benchmarks.training import steps
from lamina.activations.extract import cache_layers
from lamina.models.build import build_network
from lamina.models.network import Network, Shape
from lamina.registry import TASKS
from lamina.steps.device import device_of
from lamina.study.schema.model import Model
from lamina.study.schema.train import Train
from lamina.study.specs import CacheOptions
from lamina.tasks.task import Batch, in_order
from lamina.training.host import Host
from lamina.training.loop import Trainer
from lamina.training.update import precision_on

ARCHITECTURE, AUGMENT = "deit_small_patch16_224", ("zoom", "flip")
TASK = TASKS.load("image-classification")


@dataclass(frozen=True)
class Size:
    side: int
    args: Mapping[str, int]
    batch: int
    files: int
    repeats: int
    """How many times a round of training goes through the files."""
    steps: int
    """In a round of optimiser steps."""
    samples: int
    rounds: int


FULL = Size(224, {}, batch=128, files=2048, repeats=4, steps=10, samples=20_000, rounds=3)
TOY = Size(32, {"embed_dim": 24, "depth": 2}, batch=4, files=8, repeats=2, steps=1, samples=64, rounds=1)


@dataclass(frozen=True)
class Bench:
    device: torch.device
    size: Size
    workers: int

    def network(self, classes: list[str]) -> Network:
        settings = {"size": self.size.side, "crop": CROP}
        model = Model(timm=ARCHITECTURE, pretrained=False, args=dict(self.size.args), preprocess=settings)
        network = build_network(model, Shape(classes, 3, None), 0)
        network.model.to(self.device)
        return replace(network, has_trained_head=True)

    def race(self, rivals: Mapping[str, Callable[[], Any]]) -> Timings:
        def now() -> float:
            if self.device.type == "cuda":
                torch.cuda.synchronize()
            return time.perf_counter()

        return interleaved(rivals, self.size.rounds, clock=now)


def run() -> Iterator[Figure]:
    # timm's workers start as they would under its train.py, and not as this process did.
    multiprocessing.set_start_method(None, force=True)
    found = torch.cuda.is_available()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    bench = Bench(device_of(SimpleNamespace(gpus=int(found))), FULL if found else TOY, min(cores, 16) if found else 2)
    where = f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}" if found else "no GPU, so at toy size"
    print(f"  {where}; torch {torch.__version__}, {bench.workers} workers, training in {precision_on(bench.device)}")
    with tempfile.TemporaryDirectory() as name:
        photographs = Photographs.made_in(Path(name), bench.size.files, bench.workers)
        for measure in (aligned, training, caching):
            figure = measure(bench, photographs)
            yield figure if found else replace(figure, at_least=None, at_most=None)
    yield from cka(bench)


def aligned(bench: Bench, _: Photographs) -> Figure:
    size, network = bench.size, bench.network([str(number) for number in range(1000)])
    rows = np.arange(size.batch)
    batch = Batch({"pixels": torch.randn(size.batch, 3, size.side, size.side)}, torch.tensor(rows), rows)
    once = steps(network, batch.to(bench.device), ["exact", "standard"])
    timings = bench.race({name: lambda step=step: [step() for _ in range(size.steps)] for name, step in once.items()})
    detail = ", ".join(f"{name} {1000 * timings.seconds(name) / size.steps:.1f} ms a step" for name in once)
    return Figure(
        "DeiT-S: aligned over standard, time", timings.ratio("exact", "standard"), at_most=1.05, detail=detail
    )


def training(bench: Bench, photographs: Photographs) -> Figure:
    """The whole loop, from the files to the optimiser. Both clip gradients, and use the fused AdamW."""
    size, device, split = bench.size, bench.device, photographs.split
    network, images = bench.network(split.summary.classes), size.files * size.repeats
    settings = Train(epochs=1, batch_size=size.batch, augment=list(AUGMENT), lr=1e-4)
    model = timm.create_model(ARCHITECTURE, num_classes=2, img_size=size.side, **size.args).to(device)
    optimiser = torch.optim.AdamW(model.parameters(), settings.lr, fused=True)
    loader = photographs.timm_loader(size.side, size.batch, AUGMENT, device, bench.workers, size.repeats)

    def plain() -> None:
        for pixels, labels in loader:
            with torch.autocast(device.type, torch.bfloat16, enabled=precision_on(device) == "bfloat16"):
                loss = torch.nn.functional.cross_entropy(model(pixels), labels)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), settings.clip)
            optimiser.step()
            optimiser.zero_grad()

    # A long training fetches its losses rarely, where one of so few steps would do it at each.
    @mock.patch("lamina.training.loop.CURVE_POINTS", 1)
    def ours() -> None:
        Trainer(network.model, TASK, examples, None, settings, 0, Host(threads=bench.workers)).run()

    # So few images would be kept on the device, where ImageNet's are read at every step.
    examples = _Repeated(TASK.examples(split, network).for_training(), images)
    timings = bench.race({"lamina": ours, "timm": plain})
    detail = ", ".join(f"{name} {images / timings.seconds(name):.0f} images/s" for name in timings.rounds)
    return Figure(
        "DeiT-S training: speed against a plain timm loop", timings.ratio("timm", "lamina"), 0.9, detail=detail
    )


class _Repeated:
    def __init__(self, examples: Any, rows: int) -> None:
        self._examples, self._rows, self.preprocess = examples, rows, examples.preprocess

    def __len__(self) -> int:
        return self._rows

    def batch(self, rows: np.ndarray) -> Batch:
        return self._examples.batch(rows % len(self._examples))


@torch.no_grad()
def caching(bench: Bench, photographs: Photographs) -> Figure:
    """lamina's time includes decoding, the readout at every layer, and writing the cache."""
    network = bench.network(photographs.split.summary.classes)
    examples, folder = TASK.examples(photographs.split, network), photographs.folder.parent
    ready = [batch.inputs["pixels"] for batch in in_order(examples, 64, bench.device, threads=bench.workers)]
    timings = bench.race(
        {
            "lamina": lambda: cache_layers(network, TASK, examples, folder, CacheOptions(), threads=bench.workers),
            "bare": lambda: [network.model.network(pixels) for pixels in ready],
        }
    )
    detail = ", ".join(f"{name} {len(examples) / timings.seconds(name):.0f} images/s" for name in timings.rounds)
    return Figure("DeiT-S caching: speed against the bare forward pass", timings.ratio("bare", "lamina"), detail=detail)


def cka(bench: Bench) -> Iterator[Figure]:
    """`cpu:0` is torch's CPU device, which takes a GPU's path through the measures."""
    measure = functools.partial(lamina.similarity, residual_stream(bench.size.samples), measure="cka_debiased")
    device = "cuda" if bench.device.type == "cuda" else "cpu:0"
    timings = bench.race({"device": lambda: measure(device=device), "one core": measure})
    detail = f"{bench.size.samples:,} samples; {timings.describe('device', 'one core')}"
    yield Figure("CKA: times faster than one core", timings.ratio("one core", "device"), detail=detail)
    error = np.abs(np.asarray(timings.results["device"]) - np.asarray(timings.results["one core"])).max()
    yield Figure("CKA: largest difference from the CPU's", float(error), at_most=1e-5)
