"""The `compare` steps: similarity between the layers of two runs."""

from collections.abc import Iterator, Sequence

from lamina.study.load import Study
from lamina.study.plan.pairs import find_pairs
from lamina.study.plan.parts import Part
from lamina.study.plan.runs import PlannedRun, on_whole_splits, plan_cache
from lamina.study.plan.splits import same_rows
from lamina.study.schema.analyses import MeasureOptions
from lamina.study.step import Step, make_step


def plan_comparisons(study: Study, runs: Sequence[PlannedRun]) -> Iterator[Part]:
    if (similarity := study.file.analyses.similarity) is None:
        return
    order = {run.id: position for position, run in enumerate(runs)}
    for position, experiment in enumerate(similarity.pairs):
        where = ("analyses", "similarity", "pairs", position)
        for a, b in find_pairs(study, runs, experiment, where):
            if (
                not (experiment.top or experiment.bottom or experiment.bottom_seed == "next")
                and order[a.id] > order[b.id]
            ):
                continue
            splits = [name for name in a.caches if name in b.caches and same_rows(a.splits[name], b.splits[name])]
            rows = [run.config.run.cache.model_dump(include={"max_rows", "skip_first"}) for run in (a, b)]
            if not splits or rows[0] != rows[1]:
                problem = f"the runs of '{experiment.name}' are not reported on the same rows"
                raise study.document.error(where, f"{problem}, so their features cannot be compared")
            labels: dict[str, str | None] = {"experiment": experiment.name, "run_a": a.id, "run_b": b.id}
            for split in splits:
                one, other = _on_common_rows(a, b, split)
                inputs = {"a": one.caches[split], "b": other.caches[split]}
                inputs |= confounder(one, split, similarity, "inputs")
                settings = {"similarity": similarity.options(), "split": split}
                needs = [step for step in inputs.values() if step not in (a.caches[split], b.caches[split])]
                yield Part(make_step("compare", a.subject.words, settings, inputs), b, labels, needs)


def _on_common_rows(a: PlannedRun, b: PlannedRun, split: str) -> tuple[PlannedRun, PlannedRun]:
    """Runs that were trained on different parts of the train split are compared on all of it."""
    parts = [run.config.run.train.row_choice(labels=False) if run.config.run.train else {} for run in (a, b)]
    return (on_whole_splits(a), on_whole_splits(b)) if split == "train" and parts[0] != parts[1] else (a, b)


def confounder(run: PlannedRun, split: str, settings: MeasureOptions | None, role: str) -> dict[str, Step]:
    """The step that holds the network's inputs, if a measure needs them: the images, or a cache of text embeddings."""
    if settings is None or not any(name.endswith("_deconfounded") for name in settings.measures):
        return {}
    task = run.config.dataset.task
    if task == "detection":
        problem = "deconfounded measures need one input for each sample, and a detector's samples are its queries"
        raise run.config.document.error(("analyses", "similarity", "measures"), f"{problem}; remove them")
    if task in ("image-classification", "image-text") and run.config.model.args.get("tower") != "text":
        return {role: run.splits[split]}
    cache = run.config.run.cache
    # A class token's embedding is the same for every text.
    if (task == "language-modelling" or cache.pooling == "mean") and (cache.layers is None or 0 in cache.layers):
        return {role: run.caches[split]}
    pooling = {} if task == "language-modelling" else {"pooling": "mean"}
    return {role: plan_cache(run.config, run.subject, run.splits[split], layers=[0], **pooling)}
