"""Handing a job's caches and settings to the measures."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lamina.activations.parquet import FeatureCache
from lamina.data.copies import joined, originals_of
from lamina.data.prepared import PreparedSplit
from lamina.measures.options import Options
from lamina.measures.summary import Array
from lamina.registry import PAST_FIRST, PLUGIN, resolve
from lamina.steps.job import Job

LEAST_DEBIASED = 4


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


def without_lone_tags(cache: FeatureCache) -> FeatureCache:
    """Most tag sets have some that occur once, or in no training row. A layer score would be undefined with those."""
    if "row" not in cache.columns:
        return cache
    tags, counts = np.unique(labels := cache.column("label"), return_counts=True)
    return cache.where(np.isin(labels, tags[(counts > 1) & (tags >= 0)]))


def kept_together(job: Job, role: str, rows: FeatureCache) -> Array:
    """A number for each row of the cache in `role`, which those of one group share, and those with one content."""
    prepared = job.frozen.plan.steps[job.step.inputs[role]].inputs["rows"]
    split = PreparedSplit(job.frozen.results.step(prepared).path)
    ids = rows.column("row" if "row" in rows.columns else "sample_id")
    digests = split.column("digest")[np.searchsorted(split.column("sample_id"), ids)]
    groups = rows.column("group") if "group" in rows.columns else np.arange(len(digests))
    originals = originals_of(digests)
    return groups if originals is None else joined(groups, originals)


def engine_options(job: Job) -> dict[str, Any]:
    """Half of the job's memory, if the study states it, is the measures' budget, but at most half of its GPU's."""
    budget = job.need.memory / 2000 if job.need.memory else Options.memory_gb
    if not job.gpus:
        return {"memory_gb": budget}
    from lamina.steps.device import device_of, memory_of

    device = device_of(job)
    return {"memory_gb": min(budget, memory_of(device) / 2e9), "device": str(device)}


def by_name(names: Iterable[str]) -> dict[str, Any]:
    return {name: resolve(name) if PLUGIN.fullmatch(name) else name for name in names}
