"""A step that tunes two layers of BERT-base under a head on layer 6, against one that tunes all."""

import functools
from collections.abc import Callable, Iterator

from benchmarks.harness import Figure, interleaved
from benchmarks.training import bert
from lamina.registry import TASKS
from lamina.study.schema.train import Train
from lamina.training.batches import Pass
from lamina.training.host import Host
from lamina.training.selective import prepare, tuning_of
from lamina.training.update import Update


def run() -> Iterator[Figure]:
    timings = interleaved({"(5, 6, 6)": step([5, 6, 6]), "(1, 12, 12)": step([1, 12, 12])}, rounds=5)
    ratio, detail = timings.ratio(*timings.rounds), timings.describe(*timings.rounds)
    yield Figure("BERT-base, 16 × 32 tokens: (5, 6, 6) over (1, 12, 12), time", ratio, at_most=0.3, detail=detail)


def step(layers: list[int]) -> Callable[[], object]:
    network, batch = bert(rows=16)
    settings = Train(layers=layers)
    if tuning := tuning_of(settings, network.model.depth):
        prepare(network, tuning, seed=0)
    update = Update(network.model.train(), TASKS.load(network.shape.task), settings, 1000, Host())
    return functools.partial(update, [Pass(batch, 1.0)], 1)
