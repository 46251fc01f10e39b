"""The layer that a training calls `best`. It is the only output, so a redo that finds the same retrains nothing."""

from lamina.activations.parquet import FeatureCache
from lamina.measures.selection import best_layer
from lamina.steps.geometry import kept_together, without_lone_tags
from lamina.steps.job import Job
from lamina.store.records import write_record
from lamina.study.specs import SelectSpec


def run(job: Job) -> None:
    cache = without_lone_tags(FeatureCache(job.input("cache")).blocks())
    groups = kept_together(job, "cache", cache)
    layer, _ = best_layer(job.spec(SelectSpec).score, cache, cache.column("label"), groups=groups)
    job.journal.metrics({"best_layer": layer})
    write_record(job.out / "best.json", {"layer": layer})
