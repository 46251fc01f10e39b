"""An optimiser step of aligned training, against one of standard training on the same model and batch.

The models have their published sizes and random weights. It downloads the configuration and tokenizer of two.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from benchmarks.harness import Figure, interleaved, peak_memory
from lamina.models.build import Network, Shape, build_network
from lamina.registry import TASKS
from lamina.study.schema.model import Model
from lamina.study.schema.train import Train
from lamina.tasks.task import Batch
from lamina.training.batches import Pass
from lamina.training.host import Host
from lamina.training.update import Update

METHODS = {
    "standard": Train(),
    "exact": Train(objective="aligned"),
    "sampled": Train(objective="aligned", estimator="sampled"),
}


def run() -> Iterator[Figure]:
    yield step_time("DeiT-S, 4 × 224², 1,000 classes: aligned", vit, "exact", 1.05, rounds=7)
    yield step_time("BERT-base, 8 × 32 tokens: aligned", bert, "exact", 1.05, rounds=7)
    yield step_time("GPT-2, 2 × 256 tokens: sampled", gpt2, "sampled", 1.1, rounds=3)
    exact, standard = (peak_memory(gpt2_steps, method) / 1e9 for method in ("exact", "standard"))
    detail = f"exact {exact:.3g} GB, standard {standard:.3g} GB"
    yield Figure(
        "GPT-2, 2 × 256 tokens: exact over standard, peak memory", exact / standard, at_most=1.15, detail=detail
    )
    yield step_time("GPT-2, 2 × 256 tokens: exact", gpt2, "exact", None, rounds=1)


def step_time(
    name: str, setting: Callable[[], tuple[Network, Batch]], method: str, target: float | None, rounds: int
) -> Figure:
    timings = interleaved(steps(*setting(), [method, "standard"]), rounds, warm_up=False)
    ratio, detail = timings.ratio(method, "standard"), timings.describe(method, "standard")
    return Figure(f"{name} over standard, time", ratio, at_most=target, detail=detail)


def gpt2_steps(method: str) -> None:
    steps(*gpt2(), [method])[method]()


def steps(network: Network, batch: Batch, methods: Sequence[str]) -> dict[str, Callable[[], object]]:
    """The real step. All share one optimiser, whose state a standard step has made, as it is in mid-training."""
    model, task, passes = network.model.train(), TASKS.load(network.shape.task), [Pass(batch, 1.0)]
    updates = {method: Update(model, task, METHODS[method], 1000, Host()) for method in ("standard", *methods)}
    updates["standard"](passes, 0)
    for update in updates.values():
        update.optimiser = updates["standard"].optimiser
    return {method: functools.partial(updates[method], passes, 1) for method in methods}


def vit() -> tuple[Network, Batch]:
    shape = Shape([str(number) for number in range(1000)], 3, [224, 224])
    network = build_network(Model(timm="deit_small_patch16_224", pretrained=False), shape, 0)
    return network, Batch({"pixels": torch.randn(4, 3, 224, 224)}, torch.arange(4), np.arange(4))


def bert(rows: int = 8) -> tuple[Network, Batch]:
    shape = Shape(["no", "yes"], 0, None, "text-classification")
    network = build_network(Model(hf="google-bert/bert-base-uncased", pretrained=False), shape, 0)
    tokens = torch.randint(1000, 30000, (rows, 32))
    inputs = {"tokens": tokens, "segments": tokens * 0, "mask": tokens > 0, "content": tokens > 0}
    return network, Batch(inputs, torch.arange(rows) % 2, np.arange(rows))


def gpt2() -> tuple[Network, Batch]:
    shape = Shape([], 0, None, "language-modelling")
    network = build_network(Model(hf="openai-community/gpt2", pretrained=False), shape, 0)
    tokens = torch.randint(50257, (2, 257))
    return network, Batch({"tokens": tokens[:, :-1]}, tokens[:, 1:], np.arange(2), chance=torch.rand(2, 256))
