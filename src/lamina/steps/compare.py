"""Every layer of one run against every layer of another, from their caches."""

from lamina.steps.geometry import all_pairs, blocks_of
from lamina.steps.job import Job
from lamina.store.rows import write_rows
from lamina.study.schema.analyses import MeasureOptions


def run(job: Job) -> None:
    a, b = blocks_of(job.input("a")), blocks_of(job.input("b"))
    _, rows = all_pairs(job, a, b, MeasureOptions.model_validate(job.settings["similarity"]), "inputs")
    for row in rows:
        if row["layer_a"] == row["layer_b"]:
            job.journal.metrics({f"same_layer/{row['measure']}": row["value"]}, step=row["layer_a"])
    write_rows(job.out, "similarity", [{"split": job.settings["split"], **row} for row in rows])
