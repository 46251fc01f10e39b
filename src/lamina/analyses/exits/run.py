"""One run's accuracy against depth under each exit rule, and its calibrated thresholds, from its caches alone."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lamina.activations.about import about_cache
from lamina.activations.parquet import FeatureCache
from lamina.analyses.exits.calibration import calibrate, why_unpromised
from lamina.analyses.exits.equal_cost import at_equal_cost
from lamina.analyses.exits.rules import Policy, candidates
from lamina.analyses.exits.scored import Scored, read_independent, read_scored
from lamina.analyses.exits.settings import CHOICE_DISAGREEMENT, KEPT_BEST, ExitsSpec
from lamina.errors import notify
from lamina.progress import counted
from lamina.registry import traits_of
from lamina.steps.job import Job
from lamina.steps.spreads import folds_of


def run(job: Job) -> None:
    options = job.spec(ExitsSpec)
    reported, about = read_scored(job.input("reported")), about_cache(job.input("reported"))

    def row(rule: str, policy: Policy | None, risk: float | None = None, rows: int | None = None) -> dict[str, Any]:
        choice = {"rule": rule, "threshold": policy.threshold if policy else None, "risk_bound": risk}
        return {"split": options.split, **choice, **reported.outcome(policy), "calibration_rows": rows}

    table = [
        row(rule, policy) for rule in counted(options.rules, "rules") for policy in candidates(rule, reported.depth)
    ]
    for rule, policy, risk, rows in _calibrated(job, options, about["task"]):
        table.append(row(rule, policy, risk, rows))
        outcome = reported.outcome(policy)
        job.journal.metrics({f"exits/{rule}/risk_{risk:g}/{name}": value for name, value in outcome.items()})
    job.write("exits", table)
    if options.equal_cost:
        curve = at_equal_cost(reported, options.equal_cost, folds_of(FeatureCache(job.input("reported"))))
        job.write("layers", [{"split": options.split, **row} for row in curve])
    if not options.risk_bounds:
        job.write("exit_choice", [{"split": options.split, **row} for row in _choice(reported, options)])


def _choice(reported: Scored, options: ExitsSpec) -> Iterator[dict[str, Any]]:
    """The fastest policy that changes few predictions in a random half of the rows, and what it does in the other."""
    if len(reported) < 2:
        return
    picking, rest = map(reported.take, np.array_split(np.random.default_rng(0).permutation(len(reported)), 2))
    tried = [(picking.outcome(policy), policy) for rule in options.rules for policy in candidates(rule, reported.depth)]
    if close := [(outcome, policy) for outcome, policy in tried if outcome["disagreement"] <= CHOICE_DISAGREEMENT]:
        _, policy = max(close, key=lambda pair: pair[0]["speedup_layers"])
        yield {"rule": policy.rule, "threshold": policy.threshold, **rest.outcome(policy)}


def _calibrated(job: Job, options: ExitsSpec, task: str) -> Iterator[tuple[str, Policy | None, float, int]]:
    """Each rule's policy for each risk bound, with the number of rows behind it."""
    rows = read_independent(job.input("calibration")) if job.has("calibration") else None
    notices = []
    if rows and traits_of(task).predicts_next_token:
        notices.append(
            f"risk bounds rest on one token from each of {len(rows):,} validation windows, and take each window for "
            "a document of its own; windows of one long document are not independent"
        )
    if options.kept_best:
        notices.append(KEPT_BEST)
    for rule in counted(options.rules, "calibration"):
        for risk in options.risk_bounds:
            policy = calibrate(rows, rule, risk, options.delta) if rows else None
            if policy is None:
                why = why_unpromised(len(rows), rule, risk, options.delta) if rows else options.uncalibrated
                notices.append(f"no sample leaves early under a risk bound: {why}")
            yield rule, policy, risk, len(rows or ())
    for notice in dict.fromkeys(notices):
        notify(notice)
