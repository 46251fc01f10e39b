"""The `stitch` steps: one for each pair, fit and kernel; and those of controls, which pairs with one top share."""

import operator
from collections.abc import Iterator, Sequence

from lamina.analyses.stitching.obstacles import obstacles
from lamina.analyses.stitching.settings import AFRESH, CLOSED_FORM, DESCENT_KEYS, Stitching, StitchOptions, StitchSpec
from lamina.store.records import digest_of
from lamina.study.plan.pairs import find_pairs
from lamina.study.plan.parts import Part, Planning
from lamina.study.plan.runs import PlannedRun
from lamina.study.plan.splits import same_rows
from lamina.study.schema.run import SEED_LIMIT
from lamina.study.schema.train import WHOLE, RowChoice
from lamina.study.specs import TrainSpec
from lamina.study.step import Step, make_step

RANDOM_BOTTOM_SEED = SEED_LIMIT
"""Beyond any seed that a study can give, so the control never shares its first weights with a trained run."""


def plan(planning: Planning) -> Iterator[Part]:
    study, runs, sources = planning.study, planning.runs, planning.sources
    for position, experiment in enumerate(planning.settings or ()):
        where = ("analyses", "stitching", position)
        pairs = find_pairs(study, runs, experiment, where)
        pairs += [(top, bottom) for bottom, top in pairs if experiment.both_directions]
        bottoms: dict[str, list[PlannedRun]] = {}
        for bottom, top in pairs:
            if problem := next(obstacles(bottom, top, experiment, sources), None):
                raise study.document.error(where, problem)
            bottoms.setdefault(top.id, []).append(bottom)
        for bottom, top in pairs:
            for control in (None, *experiment.controls):
                # One self control serves all of a top's pairs, so it is measured on the rows that all of them keep.
                below, learners = (top, bottoms[top.id]) if control == "self" else (bottom, [bottom])
                yield from _parts(experiment, below, top, control, learners)


def _parts(
    experiment: Stitching, bottom: PlannedRun, top: PlannedRun, control: str | None, learners: Sequence[PlannedRun]
) -> Iterator[Part]:
    """Whatever the bottom was trained on, it is given the top's rows, less those that `learners` were trained on."""
    subject = bottom.subject.untrained(RANDOM_BOTTOM_SEED) if control == "random" else bottom.subject
    rows = {"fit_rows": top.splits["train"], "test_rows": top.splits[top.held_out]}
    # An untrained bottom needs only the images' size, so it is the same for any labels.
    own, alike = _own_rows(bottom), same_rows if control == "random" else operator.eq
    if not alike(own, rows["fit_rows"]):
        rows["bottom_rows"] = own
    seen = _seen([*learners, top], rows["fit_rows"], _top_rows(experiment, top, labels=False))
    rows |= {f"seen_{place}": split for place, (split, _) in enumerate(seen)}
    inputs = rows | subject.inputs("bottom") | top.subject.inputs("top")
    labels = {"experiment": experiment.name, "bottom": bottom.id, "top": top.id, "control": control}
    labels["tolerance"] = str(experiment.tolerance)
    # Counted down, since torch keeps only 32 bits of a seed, and one above would give a trained run's first weights.
    fresh = top.subject.untrained(RANDOM_BOTTOM_SEED - 1 - (top.config.seed or 0)).spec
    for fit in experiment.fit:
        descends = fit != CLOSED_FORM
        read = StitchOptions.model_fields.keys() - (() if descends else DESCENT_KEYS)
        options = StitchOptions(**experiment.model_dump(include=read))
        for kernel in experiment.kernel if descends else [None]:
            spec = StitchSpec(
                bottom=subject.spec,
                top=top.subject.spec,
                fit=fit,
                options=options,
                kernel=kernel,
                top_rows=_top_rows(experiment, top, labels=descends),
                seen=[part for _, part in seen],
                fresh=fresh if fit == AFRESH else None,
            )
            yield Part(make_step("stitch", f"{fit} {subject.words}", spec, inputs), top, labels, list(rows.values()))


def _seen(runs: Sequence[PlannedRun], fit_rows: Step, fitted: RowChoice) -> list[tuple[Step, RowChoice]]:
    """The splits that these runs' weights come from, each with its part; but for what the stitcher is fitted on."""
    seen: dict[str, tuple[Step, RowChoice]] = {}
    for run in runs:
        steps = {step.key: step for step in (*run.splits.values(), *run.subject.earlier)}
        for training in filter(None, (*run.subject.earlier, run.subject.training)):
            if training.kind == "train":
                split = steps[training.inputs["train"]]
                part = training.spec(TrainSpec).train.row_choice(labels=False)
                if not same_rows(split, fit_rows) or fitted not in (WHOLE, part):
                    seen[digest_of([split.key, part.identity()])] = split, part
    return [seen[key] for key in sorted(seen)]


def _own_rows(run: PlannedRun) -> Step:
    """Rows with the classes and the size that the run's network has; if it trains, those that it is trained on."""
    return run.splits.get("train") or run.splits[run.held_out]


def _top_rows(experiment: Stitching, top: PlannedRun, *, labels: bool) -> RowChoice:
    """The settings that pick the top's training rows and `labels`, if the stitcher keeps to them."""
    train = top.config.run.train
    return train.row_choice(labels=labels) if train and experiment.fit_rows == "top" else WHOLE
