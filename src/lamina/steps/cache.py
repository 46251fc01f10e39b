"""One network's features at every layer, on one split."""

from lamina.activations.about import write_about
from lamina.activations.extract import cache_layers, in_units
from lamina.data.prepared import PreparedSplit
from lamina.errors import notify
from lamina.registry import TASKS
from lamina.steps.job import Job
from lamina.steps.subject import load_subject
from lamina.study.specs import CacheSpec
from lamina.training.rows import as_trained

LARGE = 10**9
"""The size of a cache of this many bytes is a notice, and that of a smaller one only a line of the log."""


def run(job: Job) -> None:
    split = PreparedSplit(job.input("rows"))
    about, task = split.summary, TASKS.load(split.summary.task)
    spec = job.spec(CacheSpec)
    network, only_to_choose = load_subject(job, "subject", spec.subject, split), spec.subject.headless
    if not network.has_trained_head and not only_to_choose:
        notify("the model has no trained head, so it gets no accuracy, loss or saturation")

    def announce(size: int) -> None:
        print(message := f"the {about.split} cache takes {in_units(size)} of disk")
        job.journal.metrics({f"cache_megabytes/{about.split}": size / 1e6})
        if size >= LARGE:
            notify(message)

    examples = as_trained(task.examples(split, network), spec.trained_on)
    rows = cache_layers(
        network,
        task,
        examples,
        job.out,
        spec.cache,
        threads=job.threads,
        announce=announce,
        progress=job.journal.progress,
    )
    write_about(job.out, task=about.task, split=about.split, depth=network.model.depth, classes=about.classes)
    job.write("preprocessing", [{"preprocessing": network.describe()}])
    if not only_to_choose:
        job.write("runs", [{"parameters": sum(weights.numel() for weights in network.model.parameters())}])
    job.journal.metrics({f"cached_rows/{about.split}": rows})
