"""The score, size and speed of a smaller model, or of the full one, on the reported rows."""

import json
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cosine_similarity

from lamina.analyses.shrinking.rows import draw
from lamina.analyses.shrinking.settings import AGREEMENT, AssessSpec
from lamina.analyses.shrinking.smaller import load_smaller
from lamina.analyses.shrinking.teacher import Teacher, load_teacher
from lamina.data.copies import NO_DIGEST
from lamina.data.prepared import PreparedSplit
from lamina.errors import InputError, notify
from lamina.measures.resampling import SPREAD, Resampled, Spread
from lamina.models.layered import LayeredModel
from lamina.models.state_dicts import is_under
from lamina.registry import TASKS
from lamina.steps.batches import batches_of
from lamina.steps.device import device_of
from lamina.steps.job import Job
from lamina.steps.spreads import as_drawn, grain_of, of_scores
from lamina.steps.stopwatch import describe_clock, race
from lamina.store.rows import read_rows
from lamina.tasks.examples import GPU_BATCH_SCALE, Batch, SplitExamples
from lamina.tasks.folds import Folds
from lamina.tasks.scoring import joined_scores, stack_layers
from lamina.tasks.task import Scores

_TIMED_TOKENS = 1_024


@torch.no_grad()
def run(job: Job) -> None:
    spec, split = job.spec(AssessSpec), _unseen(job)
    teacher, examples = load_teacher(job, spec.subject, split)
    available = len(examples.rows)
    examples, full = examples.narrowed(spec.max_rows, spec.skip_first), teacher.model
    model, blocks = full, list(range(1, full.depth + 1))
    if job.has("smaller"):
        model, blocks = load_smaller(teacher.network, job.input("smaller"))
    batches = batches_of(examples, device_of(job), job.threads, "scoring")
    metric, figure, samples = _score(teacher, model, examples, batches)
    row: dict[str, Any] = {"keep": len(blocks), "blocks": " ".join(map(str, blocks)), "metric": metric}
    row |= {"samples": samples, "share": len(examples.rows) / available}
    row |= _cells("value", "", figure, (0 if figure.grain else None, None if metric == "loss" else 1))
    row |= {"parameters": _size(model, teacher.network.has_trained_head), "speedup_measured": 1.0}
    if job.has("whole"):
        rows: Any = read_rows(job.input("whole"), "shrinking")
        (whole,) = rows.to_pylist()
        theirs = json.loads(whole[f"value{SPREAD}"] or "{}").get("deviations", np.nan)
        change = Resampled(figure.values - whole["value"], figure.deviations - theirs, figure.grain)
        row |= _cells("change", "change_", change)
        row |= _speed(full, model, examples, job)
    exact = {f"{name}{SPREAD}": Spread().stored() for name in ("parameters", "speedup_measured")}
    job.write("shrinking", [row | exact])
    job.journal.metrics({f"shrinking/{spec.name}/{metric}": row["value"]}, step=len(blocks))


def _size(model: LayeredModel, with_head: bool) -> int:
    named = model.network.named_parameters()
    return sum(weights.numel() for name, weights in named if with_head or not is_under(name, model.head))


def _unseen(job: Job) -> PreparedSplit:
    """The reported rows, without copies of those that may have had a part in making the model."""
    split = PreparedSplit(job.input("rows"))
    digests = split.column("digest")
    others = [PreparedSplit(job.input(name)).column("digest") for name in ("train", "validation") if job.has(name)]
    if not (seen := np.isin(digests, np.concatenate(others)) & (digests != NO_DIGEST)).any():
        return split
    found = f"{seen.sum():,} of the {len(split):,} {split.summary.split} rows are among those that shrinking may use"
    if seen.sum() == (digests != NO_DIGEST).sum():
        raise InputError(f"{found}, which leaves none to report on; give it other rows")
    notify(f"{found}, and are left out of its figures")
    return split.without(np.flatnonzero(seen))


def _score(
    teacher: Teacher, model: LayeredModel, examples: SplitExamples, batches: Iterable[Batch]
) -> tuple[str, Resampled, int]:
    """The task's main metric or, where the model makes no prediction, its embeddings' cosine to the full model's."""
    about, parts, samples = examples.split.summary, [], []
    task = TASKS.load(about.task)
    for batch in batches:
        last = model.advance(model.embed(batch.inputs))
        if teacher.network.has_trained_head:
            scores = task.score(model, last, batch)
        else:
            own = last if model is teacher.model else teacher.model.advance(teacher.model.embed(batch.inputs))
            states = (teacher.to_pool(own.holding(state.hidden)) for state in (own, last))
            pooled = (task.features(teacher.model, state, batch, "readout") for state in states)
            scores = {AGREEMENT: cosine_similarity(*pooled)}
        parts.append(stack_layers([scores]))
        samples.append(task.samples(batch))
    ids, labels = map(np.concatenate, zip(*samples, strict=True))
    joined = joined_scores(parts)
    measure: Any = _agreement if AGREEMENT in joined else partial(task.traits.measure, classes=len(about.classes))
    folds = Folds(examples)
    deviations = of_scores(measure, joined, labels, folds.by_row[folds.rows_of(ids)], task.traits)
    values = measure(joined, labels)
    metric = AGREEMENT if AGREEMENT in values else task.traits.main_of(values)
    grain = grain_of(metric, as_drawn(joined, labels))
    return metric, Resampled(values[metric], deviations.get(metric, np.full((1, 2), np.nan)), grain), len(labels)


def _agreement(scores: Scores, _: object) -> dict[str, Any]:
    return {AGREEMENT: scores[AGREEMENT].mean(axis=1, dtype=np.float64)}


def _cells(name: str, prefix: str, figure: Resampled, within: Any = (None, None)) -> dict[str, Any]:
    """A figure, its 95% interval unless the rows are too few, and its spread for claims."""
    (value,), (reach,) = figure.values, figure.reach(figure.deviations, 1)
    low, high = np.clip([value - reach, value + reach], *within).tolist() if np.isfinite(reach) else (None, None)
    spread = Spread(figure.deviations[0], figure.grain).stored()
    return {name: float(value), f"{prefix}low": low, f"{prefix}high": high, name + SPREAD: spread}


def _speed(full: LayeredModel, smaller: LayeredModel, examples: SplitExamples, job: Job) -> dict[str, Any]:
    """Of the library's own forward pass. On one thread, CPU time is blind to other work on the machine."""
    rows = draw(full, examples, _TIMED_TOKENS * (GPU_BATCH_SCALE if job.gpus else 1), brief=True)
    torch.set_num_threads(1)
    rivals = [lambda inputs, model=model: model.own_output(inputs).shape for model in (full, smaller)]
    timed = race(rivals, [batch.inputs for batch in rows], rows.device)
    return {"speedup_measured": timed.speedup(1), "hardware": describe_clock(rows.device)}
