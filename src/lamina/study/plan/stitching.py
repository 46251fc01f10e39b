"""The `stitch` steps: one for each pair, fit and kernel; and those of controls, which pairs with one top share."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

from lamina.study.load import Study
from lamina.study.plan.pairs import find_pairs
from lamina.study.plan.parts import Part
from lamina.study.plan.runs import PlannedRun
from lamina.study.plan.splits import same_rows
from lamina.study.plan.stitchable import held_out_rows, obstacles
from lamina.study.schema.run import SEED_LIMIT
from lamina.study.schema.stitching import CLOSED_FORM, DESCENT_KEYS, Stitching, StitchOptions
from lamina.study.sources import Sources
from lamina.study.step import Step, make_step

RANDOM_BOTTOM_SEED = SEED_LIMIT
"""Beyond any seed that a study can give, so the control never shares its first weights with a trained run."""


def plan_stitching(study: Study, runs: Sequence[PlannedRun], sources: Sources) -> Iterator[Part]:
    for position, experiment in enumerate(study.file.analyses.stitching):
        where = ("analyses", "stitching", position)
        pairs = find_pairs(study, runs, experiment, where)
        for bottom, top in [*pairs, *((top, bottom) for bottom, top in pairs if experiment.both_directions)]:
            if problem := next(obstacles(bottom, top, experiment, sources), None):
                raise study.document.error(where, problem)
            for control in (None, *experiment.controls):
                yield from _parts(experiment, top if control == "self" else bottom, top, control)


def _parts(experiment: Stitching, bottom: PlannedRun, top: PlannedRun, control: str | None) -> Iterator[Part]:
    """Whatever the bottom was trained on, it is given the top's rows."""
    subject = bottom.subject.untrained(RANDOM_BOTTOM_SEED) if control == "random" else bottom.subject
    rows = {"fit_rows": top.splits["train"], "test_rows": held_out_rows(top)}
    # An untrained bottom needs only the images' size, so it is the same for any labels.
    own, alike = _own_rows(bottom), same_rows if control == "random" else operator.eq
    if not alike(own, rows["fit_rows"]):
        rows["bottom_rows"] = own
    inputs = rows | subject.inputs("bottom") | top.subject.inputs("top")
    labels = {"experiment": experiment.name, "bottom": bottom.id, "top": top.id, "control": control}
    labels["tolerance"] = str(experiment.tolerance)
    for fit in _fits(experiment):
        settings = {"bottom": subject.settings, "top": top.subject.settings} | fit | _top_rows(experiment, top)
        step = make_step("stitch", f"{fit['fit']} {subject.words}", settings, inputs)
        yield Part(step, top, labels, list(rows.values()))


def _own_rows(run: PlannedRun) -> Step:
    """Rows with the classes and the size that the run's network has; if it trains, those that it is trained on."""
    return run.splits.get("train") or held_out_rows(run)


def _fits(experiment: Stitching) -> Iterator[dict[str, Any]]:
    options = {key: value for key, value in experiment.identity().items() if key in StitchOptions.model_fields}
    for fit in experiment.fit:
        if fit == CLOSED_FORM:
            yield {"fit": fit, "options": {key: value for key, value in options.items() if key not in DESCENT_KEYS}}
        else:
            yield from ({"fit": fit, "options": options, "kernel": kernel} for kernel in experiment.kernel)


def _top_rows(experiment: Stitching, top: PlannedRun) -> dict[str, Any]:
    """The settings that pick the top's training rows, if the stitcher keeps to them and they are not all."""
    train = top.config.run.train.identity() if top.config.run.train else {}
    if experiment.fit_rows == "all" or "samples" not in train:
        return {}
    return {"top_rows": {key: train[key] for key in ("samples", "subset", "sample_seed") if key in train}}
