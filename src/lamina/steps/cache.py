"""One network's features at every layer, on one split."""

import warnings

from lamina.activations.extract import cache_layers
from lamina.data.prepared import PreparedSplit
from lamina.errors import Notice
from lamina.registry import TASKS
from lamina.steps.job import Job
from lamina.steps.subject import INFERENCE_BATCH, device_of, load_subject
from lamina.store.records import write_record
from lamina.tasks.task import in_order

ABOUT_FILE = "cache.json"


def run(job: Job) -> None:
    split = PreparedSplit(job.input("rows"))
    task = TASKS.load(split.summary.task)
    network = load_subject(job, "subject", job.settings["subject"], split)
    if not network.has_trained_head:
        warnings.warn("the model has no trained head, so it gets no accuracy, loss or saturation", Notice, 1)
    examples, device = task.examples(split, network), device_of(job)
    batches = (batch.to(device) for batch in in_order(examples, INFERENCE_BATCH))
    cache_layers(network, task, batches, job.out, split.id, lambda done: job.journal.progress(done, len(examples)))
    write_record(job.out / ABOUT_FILE, {"task": split.summary.task, "depth": network.model.depth})
    job.journal.metrics({f"cached_rows/{split.summary.split}": len(examples)})
