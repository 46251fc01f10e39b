"""What `analyse` and `compare` share: a study's settings, handed to the measures."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lamina.activations.parquet import FeatureCache
from lamina.data.copies import joined, originals_of
from lamina.data.images import thumbnails
from lamina.data.prepared import PreparedSplit
from lamina.errors import Notice
from lamina.measures import Survey, shuffled_baseline, survey
from lamina.measures.summary import Array
from lamina.registry import MEASURES, PLUGIN, Registry
from lamina.steps.job import Job
from lamina.study.figures import PAST_FIRST
from lamina.study.plan.applicability import NEED_EQUAL_WIDTHS
from lamina.study.schema.analyses import MeasureOptions

Rows = list[dict[str, Any]]
Curves = dict[str, dict[int, float]]
"""For each metric, its value at the layers where it applies."""
LEAST_DEBIASED = 4


def as_curves(metrics: Mapping[str, Array], layers: Iterable[int]) -> Curves:
    return {name: dict(zip(layers, map(float, values), strict=True)) for name, values in metrics.items()}


def blocks_of(cache: Path) -> FeatureCache:
    features = FeatureCache(cache)
    return features.select(layer for layer in features.layers if layer)


def views_of(cache: FeatureCache) -> dict[str, FeatureCache]:
    """By the suffix of their measures: all samples, and a language model's without the first of each window."""
    later = cache.column("position") > 0 if "position" in cache.columns else np.ones(cache.samples, bool)
    return {"": cache} | ({PAST_FIRST: cache.where(later)} if LEAST_DEBIASED <= later.sum() < len(later) else {})


def in_view(names: Iterable[str], suffix: str) -> list[str]:
    """Plain CKA and plug-ins are of all samples alone."""
    return [name for name in names if not suffix or not (name == "cka" or PLUGIN.fullmatch(name))]


def with_debiased(names: Sequence[str], samples: int) -> list[str]:
    """The report draws no plain CKA, which is high even between unrelated layers if samples are few."""
    return list(dict.fromkeys([*names, *(["cka_debiased"] if "cka" in names and samples >= LEAST_DEBIASED else [])]))


def kept_together(job: Job, role: str, rows: FeatureCache) -> Array:
    """A number for each row of the cache in `role`, which those of one group share, and those with one content."""
    prepared = job.frozen.plan.steps[job.step.inputs[role]].inputs["rows"]
    split = PreparedSplit(job.frozen.results.step(prepared).path)
    digests = split.column("digest")[np.searchsorted(split.column("sample_id"), rows.column("sample_id"))]
    groups = rows.column("group") if "group" in rows.columns else np.arange(len(digests))
    originals = originals_of(digests)
    return groups if originals is None else joined(groups, originals)


def engine_options(job: Job) -> dict[str, Any]:
    """Half of the job's memory, if the study states it, is the measures' budget."""
    budget = {"memory_gb": job.need.memory / 2000} if job.need.memory else {}
    if job.gpus:
        from lamina.steps.subject import device_of

        return budget | {"device": str(device_of(job))}
    return budget


def by_name(names: Iterable[str], registry: Registry) -> dict[str, Any]:
    return {name: registry.load(name) if PLUGIN.fullmatch(name) else name for name in names}


def all_pairs(
    job: Job,
    a: FeatureCache,
    b: FeatureCache,
    settings: MeasureOptions,
    inputs_role: str,
    also: Sequence[str] = (),
    of_layers: Mapping[str, Any] | None = None,
    suffix: str = "",
) -> tuple[Survey, Rows]:
    """The settings' measures, `also` and `of_layers`, from shared passes; and the first as rows of the table."""
    possible = len(set(a.widths)) == 1 and set(a.widths) == set(b.widths)
    names = [name for name in settings.measures if possible or name not in NEED_EQUAL_WIDTHS]
    if names != settings.measures and b is not a:
        warnings.warn("the sample-wise cosine needs equal widths, so it is left out between these runs", Notice, 1)
    names = in_view(with_debiased(names, a.samples), suffix)
    if not names and not also:
        return Survey({}, {}, {}, {}, 0), []
    options = settings.model_dump(exclude={"measures", "baseline", "pairs"}) | engine_options(job)
    options["inputs"] = _inputs(job, inputs_role, a)
    other = None if b is a else b
    found = survey(a, other, by_name(sorted({*names, *also}), MEASURES), of_layers or (), **options)
    chance = shuffled_baseline(a, other, by_name(names, MEASURES), **options) if names and settings.baseline else {}
    return found, [
        {"layer_a": a.layers[at[0]], "layer_b": b.layers[at[1]], "measure": name + suffix, "value": value}
        | {"samples": found.samples[name], "baseline": chance[name][at] if chance else None}
        for name in names
        for at, value in np.ndenumerate(found.pairs[name])
    ]


def _inputs(job: Job, role: str, cache: FeatureCache) -> Any:
    """What deconfounded measures take out: the images themselves, or the embeddings of text."""
    if role not in job.step.inputs:
        return None
    if job.step.inputs[role].startswith("cache/"):
        embeddings = FeatureCache(job.input(role)).select([0])
        return embeddings.where(np.isin(embeddings.column("sample_id"), cache.column("sample_id")))
    split = PreparedSplit(job.input(role))
    place = {sample: row for row, sample in enumerate(split.column("sample_id").tolist())}
    rows = np.array([place[sample] for sample in cache.column("sample_id").tolist()])
    return np.concatenate(
        [
            thumbnails(split.images(part), split.summary.image_size)
            for part in np.array_split(rows, len(rows) // 256 + 1)
        ]
    )
