"""What the task's metrics become when one block is left out, for each block."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from lamina.analyses.skipping.settings import SkipSpec
from lamina.data.prepared import PreparedSplit
from lamina.errors import InputError, notify
from lamina.measures.resampling import SPREAD, Spread
from lamina.models.layered import LayeredModel
from lamina.registry import TASKS
from lamina.steps.batches import batches_of
from lamina.steps.device import device_of
from lamina.steps.job import Job
from lamina.steps.spreads import as_drawn, grain_of, of_scores
from lamina.steps.subject import load_subject
from lamina.tasks.folds import Folds
from lamina.tasks.positive import positive_class
from lamina.tasks.scoring import joined_scores, stack_layers
from lamina.tasks.task import Batch, Scores, Task
from lamina.training.rows import as_trained


def run(job: Job) -> None:
    split, spec = PreparedSplit(job.input("rows")), job.spec(SkipSpec)
    task, device = TASKS.load(split.summary.task), device_of(job)
    network = load_subject(job, "subject", spec.subject, split)
    if not network.has_trained_head:
        raise InputError("`analyses.skipping` needs a trained head, and this model has none; train it, or remove that")
    network.model.require("skipping")
    examples = as_trained(task.examples(split, network), spec.trained_on)
    examples = examples.narrowed(spec.cache.max_rows, spec.cache.skip_first)
    batches = batches_of(examples, device, job.threads)
    classes, name = split.summary.classes, split.summary.split
    positive = positive_class(split.summary.task, classes, spec.positive)
    by_layer, ids, labels = _without_each_block(network.model, task, batches)
    if fixed := [str(layer) for layer in range(1, network.model.depth + 1) if layer not in by_layer]:
        notify(f"blocks {', '.join(fixed)} change the shape of their input, so they cannot be skipped")
    folds = Folds(examples)
    by_sample = folds.by_row[folds.rows_of(ids)]
    measure = partial(task.traits.measure, classes=len(classes), asked=spec.metrics, positive=positive)
    rows = []
    for layer, scores in by_layer.items():
        deviations, drawn = of_scores(measure, scores, labels, by_sample, task.traits), as_drawn(scores, labels)
        for metric, (value,) in measure(scores, labels).items():
            job.journal.metrics({f"layers/{name}/{metric}_if_skipped": float(value)}, step=layer)
            spread = Spread(deviations[metric][0], grain_of(metric, drawn)).stored() if deviations else None
            row = {"split": name, "layer": layer, "metric": f"{metric}_if_skipped", "value": float(value)}
            rows.append(row | {f"value{SPREAD}": spread})
    job.write("layers", rows)


@torch.no_grad()
def _without_each_block(
    model: LayeredModel, task: Task, batches: Iterable[Batch]
) -> tuple[dict[int, Scores], NDArray[Any], NDArray[Any]]:
    """The last layer's scores when block l passes its input on unchanged, for each l that keeps the shape.

    The samples' ids and labels follow. The blocks below l run once for all l.
    """
    parts: dict[int, list[Scores]] = {}
    samples = []
    for batch in batches:
        samples.append(task.samples(batch))
        state = model.embed(batch.inputs)
        for layer in range(1, model.depth + 1):
            # A copy, since a block may work in place.
            given = state.hidden.clone()
            state = model.block(layer, state)
            if given.shape == state.hidden.shape:
                last = model.advance(state.holding(given), after=layer)
                parts.setdefault(layer, []).append(stack_layers([task.score(model, last, batch)]))
    ids, labels = map(np.concatenate, zip(*samples, strict=True))
    return {layer: joined_scores(scores) for layer, scores in parts.items()}, ids, labels
