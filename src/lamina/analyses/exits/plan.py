"""A run's `exits` step, which reads its caches, and its `timing` step, which runs the network."""

import functools
from collections.abc import Iterator
from typing import Any

from lamina.analyses.exits.settings import Exits, ExitsSpec, TimingSpec
from lamina.study.plan.leakage import chose_weights
from lamina.study.plan.parts import Part, Planning, readout_part, run_part
from lamina.study.plan.runs import PlannedRun
from lamina.study.plan.splits import portions_of
from lamina.study.sources import Sources


def plan(planning: Planning) -> Iterator[Part]:
    exits: Exits = planning.settings
    for run in planning.able(why_no_exits) if exits else ():
        own: dict[str, Any] = exits.model_dump(exclude={"timing"} if exits.risk_bounds else {"timing", "delta"})
        roles = {"reported": run.held_out}
        if exits.risk_bounds and (problem := why_uncalibrated(run)):
            planning.warn(problem, "exits", "risk_bounds")
            own["uncalibrated"] = problem
        elif exits.risk_bounds:
            roles["calibration"], own["kept_best"] = "validation", kept_best(run, planning.sources)
        caches = {role: run.scores_cache(split) for role, split in roles.items()}
        step = planning.step("exits", run.subject.words, ExitsSpec(split=run.held_out, **own), caches)
        yield run_part(step, run, [*(run.splits[split] for split in roles.values()), *caches.values()])
        # A token that has left has no keys or values for later layers, so only self-speculation saves a decoder time.
        if exits.timing and not run.config.dataset.traits.predicts_next_token:
            rows = min(exits.timing.max_rows, run.config.run.cache.max_rows or exits.timing.max_rows)
            timing = exits.timing.model_copy(update={"max_rows": rows})
            yield readout_part("timing", run, TimingSpec, {"exits": step}, options=timing)


def why_no_exits(run: PlannedRun) -> str | None:
    if not (task := run.config.dataset.traits).gives_probabilities:
        return f"exit rules read the probabilities of classes or tokens, and '{run.config.dataset_name}' is {task.name}"
    if task.has_tags:
        return f"a word cannot leave before the rest of its sentence, and '{run.config.dataset_name}' is {task.name}"
    return run.why_no_readout()


def why_uncalibrated(run: PlannedRun) -> str | None:
    """Why no rows are there to choose a threshold or a depth on, and the cure."""
    if "validation" not in run.splits:
        cure = (
            "cut some with `split: {validation: 0.2}`, adding `validation_from: test` to take them from the test rows"
        )
        return f"there are no calibration rows, since the data has no validation split; {cure}"
    if "test" not in run.splits:
        cure = "add a test file, or cut one with `split`"
        return f"there are no calibration rows, since the validation rows are the ones reported; {cure}"
    return None


def kept_best(run: PlannedRun, sources: Sources) -> bool:
    """Whether the validation rows chose the run's weights, or those of a run that it starts from."""
    portions = functools.partial(portions_of, sources=sources)
    return chose_weights(portions(run.config)["validation"], run.config, portions) is not None
