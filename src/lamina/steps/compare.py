"""Every layer of one run against every layer of another, from their caches."""

from lamina.steps.geometry import all_pairs, blocks_of, views_of
from lamina.steps.job import Job
from lamina.store.rows import write_rows
from lamina.study.schema.analyses import MeasureOptions


def run(job: Job) -> None:
    a, b = (views_of(blocks_of(job.input(role))) for role in "ab")
    settings = MeasureOptions.model_validate(job.settings["similarity"])
    rows = [row for view in a for row in all_pairs(job, a[view], b[view], settings, "inputs", suffix=view)[1]]
    for row in rows:
        if row["layer_a"] == row["layer_b"]:
            job.journal.metrics({f"same_layer/{row['measure']}": row["value"]}, step=row["layer_a"])
    write_rows(job.out, "similarity", [{"split": job.settings["split"], **row} for row in rows])
