"""One run's lens: fitted on one split, and scored on the very samples that the plain readout is scored on."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lamina.analyses.lens.fit import divergence, fit
from lamina.analyses.lens.head import Head, head_of
from lamina.analyses.lens.least_squares import Translator
from lamina.analyses.lens.settings import MOST_ROWS, MOST_TOKENS, LensSpec
from lamina.data.copies import NO_DIGEST
from lamina.data.prepared import PreparedSplit
from lamina.errors import InputError, notify
from lamina.measures.resampling import SPREAD, Spread, of_sums
from lamina.models.head import NEVER
from lamina.models.network import Network
from lamina.registry import TASKS
from lamina.steps.batches import batches_of
from lamina.steps.device import device_of
from lamina.steps.job import Job
from lamina.steps.subject import load_subject
from lamina.tasks.examples import SplitExamples
from lamina.tasks.folds import Folds
from lamina.tasks.language import CHUNK_TOKENS
from lamina.tasks.task import Batch, Task
from lamina.training.rows import as_trained

_METRICS = ("lens_accuracy", "lens_loss", "lens_kl")


def run(job: Job) -> None:
    spec, device, fitted = job.spec(LensSpec), device_of(job), PreparedSplit(job.input("fitted"))
    scored = {name: PreparedSplit(job.input(name)) for name in ("validation", "test", "shifted") if job.has(name)}
    task = TASKS.load(fitted.summary.task)

    def head_for(network: Network, examples: SplitExamples) -> Head:
        if not (network.has_trained_head and network.model.shared_readout):
            lacking = "a head that fits every layer" if network.has_trained_head else "a trained head"
            raise InputError(f"`analyses.lens` needs {lacking}, and this model has none; remove it")
        batch = examples.batch(examples.rows[:4]).to(device)
        return head_of(network.model.requires_grad_(False), task, batch)

    network = load_subject(job, "subject", spec.subject, fitted)
    examples = _to_fit_on(task, network, fitted, scored.values(), spec)
    translators = fit(head := head_for(network, examples), examples, spec.options, device, job.threads)
    rows = []
    for name, split in scored.items():
        # Another data set may have other classes, which reorder the head.
        network = load_subject(job, "subject", spec.subject, split) if name == "shifted" else network
        examples = task.examples(split, network).narrowed(spec.cache.max_rows, spec.cache.skip_first)
        head = head_for(network, examples) if name == "shifted" else head
        for row in _score(head, translators, task, examples, batches_of(examples, device, job.threads, name)):
            job.journal.metrics({f"layers/{name}/{row['metric']}": row["value"]}, step=row["layer"])
            rows.append({"split": name, **row})
    job.write("layers", rows)


def _to_fit_on(
    task: Task, network: Network, split: PreparedSplit, scored: Iterable[PreparedSplit], spec: LensSpec
) -> SplitExamples:
    """A random part of the rows that the run saw, without those that a scored split has too."""
    digests, name, running = split.column("digest"), split.summary.split, task.traits.predicts_next_token
    telling = digests != NO_DIGEST
    if (copied := telling & np.isin(digests, np.concatenate([other.column("digest") for other in scored]))).any():
        found = f"{copied.sum():,} of the {len(split):,} {name} rows are also among those that the lens is scored on"
        if copied.sum() == telling.sum():
            raise InputError(f"{found}, which leaves none to fit it on; give splits that share no rows")
        notify(f"{found}, so it is not fitted on them")
    most = spec.options.max_rows or (MOST_TOKENS if task.traits.scores_each_token else MOST_ROWS)
    if not running:
        examples = as_trained(task.examples(split, network), spec.trained_on)
        return examples.among(examples.rows[~copied[examples.rows]]).subset(max(2, most))
    examples = task.examples(split.without(np.flatnonzero(copied)) if copied.any() else split, network)
    examples = as_trained(examples, spec.trained_on).narrowed(None, spec.cache.skip_first)
    return examples.subset(max(2, math.ceil(most * len(examples.rows) / examples.samples)))


@torch.no_grad()
def _score(
    head: Head, translators: Sequence[Translator], task: Task, examples: SplitExamples, batches: Iterable[Batch]
) -> Iterator[dict[str, Any]]:
    """Only the sums of each fold are kept."""
    folds = Folds(examples)
    sums, counts = np.zeros((2, folds.by_row.max() + 1, len(translators) + 1, len(_METRICS)))
    for batch in batches:
        (ids, labels), features = task.samples(batch), head.features(batch)
        truth = torch.tensor(labels, device=features.device)
        chunks = zip(features.split(CHUNK_TOKENS, dim=1), truth.split(CHUNK_TOKENS), strict=True)
        values, known = torch.cat([_of_samples(head, translators, *chunk) for chunk in chunks], dim=1).double().cpu()
        np.add.at(sums, own := folds.by_row[folds.rows_of(ids)], values.numpy())
        np.add.at(counts, own, known.numpy())
    grain = 1 / (examples.samples if task.traits.predicts_next_token else len(examples.rows))
    for at, metric in enumerate(_METRICS):
        means, deviations = sums[..., at].sum(0) / counts[..., at].sum(0), of_sums(sums[..., at], counts[..., at])
        for layer, (value, own) in enumerate(zip(means, deviations, strict=True), start=1):
            spread = Spread(own, grain * (metric == "lens_accuracy")).stored()
            yield {"layer": layer, "metric": metric, "value": float(value), f"value{SPREAD}": spread}


def _of_samples(head: Head, translators: Sequence[Translator], features: Tensor, labels: Tensor) -> Tensor:
    """The values, and whether each counts: `[2, samples, layers, metrics]`.

    As in the plain readout, a word whose tag the head cannot give is wrong, and is left out of the loss.
    """
    last, places = head.log_p(features[-1]), labels.clamp(min=0)[:, None]
    has_loss = (labels >= 0) & ~(last.gather(1, places)[:, 0] < NEVER / 2)
    known = torch.stack([torch.ones_like(has_loss), has_loss, torch.ones_like(has_loss)], dim=1)

    def measure(log_p: Tensor) -> Tensor:
        loss = -log_p.gather(1, places)[:, 0].where(has_loss, 0)
        return torch.stack([torch.stack([log_p.argmax(dim=1) == labels, loss, divergence(last, log_p)], dim=1), known])

    inner = [measure(head.log_p(one(layer))) for one, layer in zip(translators, features[:-1], strict=True)]
    return torch.stack([*inner, measure(last)], dim=2)
