"""The time that one run's exits really save."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from lamina.analyses.exits.inference import run_with_exits
from lamina.analyses.exits.rules import Policy
from lamina.analyses.exits.settings import TimingSpec
from lamina.data.prepared import PreparedSplit
from lamina.models.readout import Readout
from lamina.registry import TASKS
from lamina.steps.device import device_of
from lamina.steps.job import Job
from lamina.steps.stopwatch import describe_clock, race
from lamina.steps.subject import load_subject
from lamina.store.rows import read_rows

TYPICAL_DISAGREEMENT = 0.05
"""A rule with no calibrated threshold is timed at the loosest one that changes at most this share of predictions."""


def run(job: Job) -> None:
    spec = job.spec(TimingSpec)
    options, split = spec.options, PreparedSplit(job.input("rows"))
    network, device = load_subject(job, "subject", spec.subject, split), device_of(job)
    model = network.model
    model.require("exits")
    sweep: Any = read_rows(job.input("exits"), "exits")
    if not (policies := _worth_timing(sweep.to_pylist())):
        return
    examples = TASKS.load(split.summary.task).examples(split, network).subset(options.max_rows)
    # In the order of the groups, texts of like length are together: padding would slow the full model most.
    rows = torch.cat([torch.tensor(batch) for group in examples.groups() for batch in group])
    batches = [examples.batch(batch.numpy()).to(device).inputs for batch in rows.split(options.batch_size)]
    readout = Readout(model, spec.norm)
    timed = race([functools.partial(run_with_exits, readout, policy=p) for p in (None, *policies)], batches, device)
    table = []
    for place, policy in enumerate(policies, start=1):
        layers = torch.cat([exited.layers for exited in timed.results[place]])
        speeds = {"speedup_layers": model.depth / float(layers.double().mean())}
        speeds["speedup_measured"] = timed.speedup(place)
        job.journal.metrics({f"timing/{policy.rule}/{policy.threshold:g}/{key}": v for key, v in speeds.items()})
        table.append(
            {"rule": policy.rule, "threshold": policy.threshold, "rows": len(rows), "batch_size": options.batch_size}
            | {"seconds_full": timed.seconds(0), "seconds": timed.seconds(place), **speeds}
            | {"hardware": describe_clock(device)}
        )
    job.write("timing", table)


def _worth_timing(sweep: Sequence[dict[str, Any]]) -> list[Policy]:
    usable = [row for row in sweep if row["threshold"] is not None]
    calibrated = [row for row in usable if row["risk_bound"]]
    typical = {row["rule"]: row for row in usable if row["disagreement"] <= TYPICAL_DISAGREEMENT}
    others = [row for rule, row in typical.items() if all(rule != other["rule"] for other in calibrated)]
    return list(dict.fromkeys(Policy(row["rule"], row["threshold"]) for row in (*calibrated, *others)))
