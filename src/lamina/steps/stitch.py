"""One bottom stitched to one top, at every layer."""

from collections.abc import Iterator
from itertools import chain

from lamina.data.prepared import PreparedSplit
from lamina.errors import InputError
from lamina.registry import STITCH_FITS, TASKS
from lamina.steps.job import Job
from lamina.steps.subject import device_of, load_subject
from lamina.stitching.pair import OTHER_TOKENS, Pair, PairedBatch, stitched_errors
from lamina.store.rows import write_rows
from lamina.study.schema.stitching import StitchOptions
from lamina.tasks.ahead import ahead
from lamina.tasks.examples import GPU_BATCH_SCALE


def run(job: Job) -> None:
    fit, options = job.settings["fit"], StitchOptions.model_validate(job.settings["options"])
    training, held_out = PreparedSplit(job.input("fit_rows")), PreparedSplit(job.input("test_rows"))
    task, device = TASKS.load(training.summary.task), device_of(job)
    bottom, top = (load_subject(job, role, job.settings[role], training) for role in ("bottom", "top"))
    if not top.has_trained_head:
        raise InputError("the top of a stitched pair needs a trained head; choose trained runs with `top`")

    def paired(split: PreparedSplit, max_rows: int | None = None) -> Iterator[PairedBatch]:
        below, above = (task.examples(split, network) for network in (bottom, top))
        if below.name != above.name:
            raise InputError(OTHER_TOKENS)
        groups = above.subset(max_rows).groups(GPU_BATCH_SCALE if job.gpus else 1)
        batches = ahead(lambda rows: (below.batch(rows), above.batch(rows)), chain.from_iterable(groups), job.threads)
        return ((one.to(device), other.to(device)) for one, other in batches)

    pair = Pair(bottom.model, top.model)
    stitchers = STITCH_FITS.load(fit)(pair, paired(training, options.max_rows))
    errors, top_error = stitched_errors(pair, stitchers, task, paired(held_out))
    table = []
    for layer, error in zip(stitchers, errors, strict=True):
        values = {"error": error, "top_error": top_error, "penalty": error - top_error}
        job.journal.metrics({f"stitch/{name}": value for name, value in values.items()}, step=layer)
        cut = {"fit": fit, "split": held_out.summary.split, "layer_bottom": layer, "layer_top": layer}
        table.append({**cut, **values, "unit": task.unit})
    write_rows(job.out, "stitching", table)
