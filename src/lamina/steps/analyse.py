"""All the small analyses of one run, from its caches alone. Each says what it reads, and one pass feeds them all."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lamina.activations.parquet import FeatureCache
from lamina.data.classes import check_trainable
from lamina.data.prepared import PreparedSplit
from lamina.measures import Survey, survey
from lamina.measures.resampling import SPREAD, Resampled, Spread
from lamina.measures.summary import Array
from lamina.registry import resolve
from lamina.steps.geometry import by_name, engine_options, views_of
from lamina.steps.job import Job
from lamina.steps.spreads import grain_of

Curves = dict[str, dict[int, float]]
"""For each metric, its value at the layers where it applies."""


def as_curves(metrics: Mapping[str, Iterable[float]], layers: Iterable[int]) -> Curves:
    return {name: dict(zip(layers, map(float, values), strict=True)) for name, values in metrics.items()}


@dataclass(frozen=True)
class View:
    """The samples of one split that are measured together."""

    split: str
    suffix: str
    """That of its measures' names. It is empty for all samples."""
    cache: FeatureCache


@dataclass(frozen=True)
class Ask:
    """The measures that an analysis reads of a view, by name."""

    to_last: Sequence[str] = ()
    """Between each layer and the last."""
    pairs: Sequence[str] = ()
    """Between all pairs of layers."""
    layers: Sequence[str] = ()
    """Of each layer."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Fields of `lamina.measures.Options`."""


@dataclass
class Output:
    """The step's rows so far. A reader sees those of the analyses before it."""

    curves: dict[str, Curves]
    """The `layers` table, by split, with the most held-out first."""
    bounds: dict[tuple[str, str, int], dict[str, float]] = field(default_factory=dict)
    """`low` and `high`, by split, metric and layer."""
    summary: dict[str, float] = field(default_factory=dict)
    """Columns of `runs`."""
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    resampled: dict[tuple[str, str], Resampled] = field(default_factory=dict)
    """How each curve depends on the rows, by split and metric. Claims on one that is not here get no verdict."""
    spreads: dict[str, Spread] = field(default_factory=dict)
    """Likewise for the columns of `runs`."""

    def add_deviations(self, split: str, deviations: Mapping[str, Array], labels: Array) -> None:
        """Each is `[layers, folds]`, of a curve that is already here. `labels` has one entry for each sample."""
        for name, own in deviations.items():
            values = np.array(list(self.curves[split][name].values()))
            self.resampled[split, name] = Resampled(values, own, grain_of(name, labels))


class CacheReader:
    """An analysis's part in the `analyse` step."""

    def __init__(self, job: Job, out: Output) -> None:
        self.job, self.out = job, out

    def needs(self) -> Iterable[tuple[int, str]]:
        """The fewest samples that each of its measures takes. Fewer are refused before any training."""
        return ()

    def asks(self, view: View) -> Ask:
        return Ask()

    def read(self, view: View, found: Survey) -> None:
        """`found` has what all analyses asked for. The last column of each of its `pairs` is the last layer's."""

    def finish(self) -> None:
        """After all views."""


def readers_of(job: Job, out: Output) -> list[CacheReader]:
    """A plug-in's settings are kept apart, under its name."""
    settings = (job.step.settings.get(reference, job.step.settings) for reference in job.code.analyses)
    jobs = (replace(job, step=replace(job.step, settings=own)) for own in settings)
    return [resolve(one.reader or CacheReader)(own, out) for one, own in zip(job.analyses(), jobs, strict=True)]


def run(job: Job) -> None:
    _check_training(job)
    out = Output({split: {} for split in ("test", "validation", "train", "shifted") if job.has(split)})
    readers = readers_of(job, out)
    for split in list(out.curves):
        for suffix, cache in views_of(FeatureCache(job.input(split))).items():
            view = View(split, suffix, cache)
            found = _survey(job, cache.blocks(), [reader.asks(view) for reader in readers])
            for reader in readers:
                reader.read(view, found)
    for reader in readers:
        reader.finish()
    _write(job, out)


def _check_training(job: Job) -> None:
    """A stored training is kept, even if today it would be refused before it starts."""
    steps = job.frozen.plan.steps
    for training in {steps[key].inputs.get("subject") for key in job.step.inputs.values()}:
        if training:
            check_trainable(PreparedSplit(job.frozen.results.step(steps[training].inputs["train"]).path).summary)


def _survey(job: Job, blocks: FeatureCache, asks: Sequence[Ask]) -> Survey:
    pairs = by_name(sorted({name for ask in asks for name in (*ask.to_last, *ask.pairs)}))
    layers = by_name(name for ask in asks for name in ask.layers)
    options = {key: value for ask in asks for key, value in ask.options.items()} | engine_options(job)
    others = None if any(ask.pairs for ask in asks) else blocks.select(blocks.layers[-1:])
    return survey(blocks, others, pairs, layers, **options)


def _write(job: Job, out: Output) -> None:
    if out.summary:
        job.journal.metrics(out.summary)
        job.write("runs", [out.summary | {name + SPREAD: spread.stored() for name, spread in out.spreads.items()}])
    cells: dict[tuple[str, str, int], dict[str, Any]] = {key: dict(bounds) for key, bounds in out.bounds.items()}
    for (split, name), curve in out.resampled.items():
        for layer, deviations in zip(out.curves[split][name], curve.deviations, strict=True):
            cells.setdefault((split, name, layer), {})[f"value{SPREAD}"] = Spread(deviations, curve.grain).stored()
    layers = []
    for split, metrics in out.curves.items():
        for layer in sorted({layer for curve in metrics.values() for layer in curve}):
            values = {name: curve[layer] for name, curve in metrics.items() if layer in curve}
            job.journal.metrics({f"layers/{split}/{name}": value for name, value in values.items()}, step=layer)
            layers += [
                {"split": split, "layer": layer, "metric": name, "value": v} | cells.get((split, name, layer), {})
                for name, v in values.items()
            ]
    for name, rows in [("layers", layers), *out.tables.items()]:
        job.write(name, rows)
