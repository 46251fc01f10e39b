"""One bottom stitched to one top, at every layer."""

from collections.abc import Iterator

import numpy as np

from lamina.data.cuts import stratified_order
from lamina.data.prepared import PreparedSplit
from lamina.data.source import Indices
from lamina.errors import InputError
from lamina.registry import STITCH_FITS, TASKS
from lamina.steps.job import Job
from lamina.steps.subject import INFERENCE_BATCH, device_of, load_subject
from lamina.stitching.pair import Pair, PairedBatch, stitched_errors
from lamina.store.rows import write_rows
from lamina.study.schema.analyses import StitchOptions
from lamina.tasks.task import in_order


def run(job: Job) -> None:
    fit, options = job.settings["fit"], StitchOptions.model_validate(job.settings["options"])
    training, held_out = PreparedSplit(job.input("fit_rows")), PreparedSplit(job.input("test_rows"))
    task, device = TASKS.load(training.summary.task), device_of(job)
    bottom, top = (load_subject(job, role, job.settings[role], training) for role in ("bottom", "top"))
    if not top.has_trained_head:
        raise InputError("the top of a stitched pair needs a trained head; choose trained runs with `top`")

    def paired(split: PreparedSplit, rows: Indices | None = None) -> Iterator[PairedBatch]:
        below, above = (in_order(task.examples(split, network), INFERENCE_BATCH, rows) for network in (bottom, top))
        return ((one.to(device), other.to(device)) for one, other in zip(below, above, strict=True))

    pair = Pair(bottom.model, top.model)
    rows = np.sort(stratified_order(training.column("label"))[: options.max_rows])
    stitchers = STITCH_FITS.load(fit)(pair, paired(training, rows))
    errors, top_error = stitched_errors(pair, stitchers, task, paired(held_out))
    table = []
    for layer, error in zip(stitchers, errors, strict=True):
        values = {"error": error, "top_error": top_error, "penalty": error - top_error}
        job.journal.metrics({f"stitch/{name}": value for name, value in values.items()}, step=layer)
        cut = {"fit": fit, "split": held_out.summary.split, "layer_bottom": layer, "layer_top": layer}
        table.append({**cut, **values, "unit": "share"})
    write_rows(job.out, "stitching", table)
