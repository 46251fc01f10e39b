"""One bottom stitched to one top, at every cut."""

import math
from dataclasses import asdict

from lamina.analyses.stitching.alignment import WHOLE, views_of
from lamina.analyses.stitching.evaluation import evaluate
from lamina.analyses.stitching.least_squares import Fitting
from lamina.analyses.stitching.pair import Pair, all_cuts, matched_cuts, reads_ahead
from lamina.analyses.stitching.rows import PairedRows, unseen
from lamina.analyses.stitching.settings import FITS, StitchOptions, StitchSpec
from lamina.analyses.stitching.spreads import Spreads
from lamina.data.prepared import PreparedSplit
from lamina.errors import InputError, notify
from lamina.models.network import Network
from lamina.registry import TASKS
from lamina.steps.device import device_of
from lamina.steps.job import Job
from lamina.steps.subject import load_subject
from lamina.training.rows import as_trained


def run(job: Job) -> None:
    spec, training = job.spec(StitchSpec), PreparedSplit(job.input("fit_rows"))
    fit, kernel, options, top_rows = spec.fit, spec.kernel or 1, spec.options, spec.top_rows
    seen = [(PreparedSplit(job.input(f"seen_{n}")), part) for n, part in enumerate(spec.seen)]
    held_out = unseen(PreparedSplit(job.input("test_rows")), [(training, top_rows), *seen])
    task, device = TASKS.load(training.summary.task), device_of(job)
    shaping = PreparedSplit(job.input("bottom_rows")) if job.has("bottom_rows") else training
    bottom = load_subject(job, "bottom", spec.bottom, shaping)
    top = load_subject(job, "top", spec.top, training)
    if not top.has_trained_head:
        raise InputError("the top of a stitched pair needs a trained head; choose trained runs with `top`")
    top.model.require("stitching")
    pair = _pair(bottom, top, options, training)
    rows, test_rows = (PairedRows.of(task, split, bottom, top, device, job.threads) for split in (training, held_out))
    windows = task.traits.predicts_next_token
    if windows and reads_ahead(pair.bottom, next(rows.in_order())[0].inputs):
        raise InputError("the bottom reads ahead, and would show the top the token it is to predict; use a causal one")
    rows = rows.with_above(as_trained(rows.above, top_rows)).at_most(options.max_rows)
    fresh = load_subject(job, "fresh", spec.fresh, training).model if spec.fresh else None
    fitted = FITS.load(fit)(Fitting(pair, rows, options, kernel, fresh))

    matched, table = matched_cuts(bottom.model.depth, top.model.depth, options.layers), []
    shared = {"fit": fit, "split": held_out.summary.split, "unit": task.unit}
    shared |= {"fit_rows": len(rows), "fit_steps": fitted.steps, "test_rows": len(test_rows)}
    spreads = Spreads(test_rows.above, task, pair.cuts, matched)
    outcomes = evaluate(pair, fitted, task, test_rows.in_order("scoring"), windows=windows, spreads=spreads)
    for cut, outcome in outcomes.items():
        if math.isnan(outcome.cka):
            layers = f"the bottom's layer {cut.bottom} or the top's layer {cut.top}"
            notify(f"{layers} is constant, so the CKA beside their stitching penalty is undefined")
        if cut in matched:
            job.journal.metrics({f"stitch/{name}": value for name, value in asdict(outcome).items()}, step=cut.top)
        place = {"layer_bottom": cut.bottom, "layer_top": cut.top, "matched": cut in matched}
        row = shared | place | asdict(outcome) | spreads.stored(cut)
        table.append(row | {"kernel": kernel if pair.layouts(cut)[1].is_map else None})
    job.write("stitching", table)


def _pair(bottom: Network, top: Network, options: StitchOptions, split: PreparedSplit) -> Pair:
    views = WHOLE, WHOLE
    if split.has("image") and bottom.preprocess and top.preprocess and bottom.preprocess != top.preprocess:
        views = views_of(bottom.preprocess, top.preprocess, split.summary.image_size)
    cuts = (all_cuts if options.cuts == "all" else matched_cuts)(bottom.model.depth, top.model.depth, options.layers)
    return Pair(bottom.model, top.model, cuts, views)
