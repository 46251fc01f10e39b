"""Similarity within a run, in its `analyse` step, and between two runs, in a `compare` step."""

from collections.abc import Iterator

from lamina.analyses.similarity.settings import (
    NEED_EQUAL_WIDTHS,
    CompareSpec,
    MeasureOptions,
    Similarity,
    SimilaritySpec,
)
from lamina.study.analysis import Share
from lamina.study.plan.pairs import find_pairs
from lamina.study.plan.parts import Part, Planning
from lamina.study.plan.runs import PlannedRun, most_held_out, on_whole_splits, plan_cache
from lamina.study.plan.splits import same_rows
from lamina.study.schema.train import WHOLE
from lamina.study.step import Step


def share(planning: Planning, run: PlannedRun) -> Share | None:
    similarity: Similarity | None = planning.settings
    inputs = _tower_caches(run)
    for split in run.caches:
        inputs |= _confounder(run, split, similarity, f"inputs_{split}")
    spec = SimilaritySpec(similarity=similarity and similarity.options())
    return Share(spec, inputs) if similarity or inputs else None


def plan(planning: Planning) -> Iterator[Part]:
    study, runs, similarity = planning.study, planning.runs, planning.settings
    if similarity is None:
        return
    _check_cosine(planning, similarity)
    order = {run.id: position for position, run in enumerate(runs)}
    for position, experiment in enumerate(similarity.pairs):
        where = ("analyses", "similarity", "pairs", position)
        directed = experiment.top or experiment.bottom or experiment.bottom_seed == "next"
        for a, b in find_pairs(study, runs, experiment, where):
            if not directed and order[a.id] > order[b.id]:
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
                inputs |= _confounder(one, split, similarity, "inputs")
                spec = CompareSpec(similarity=similarity.options(), split=split)
                needs = [step for step in inputs.values() if step not in (a.caches[split], b.caches[split])]
                yield Part(planning.step("compare", a.subject.words, spec, inputs), b, labels, needs)


def _on_common_rows(a: PlannedRun, b: PlannedRun, split: str) -> tuple[PlannedRun, PlannedRun]:
    """Runs that were trained on different parts of the train split are compared on all of it."""
    parts = [run.config.run.train.row_choice(labels=False) if run.config.run.train else WHOLE for run in (a, b)]
    return (on_whole_splits(a), on_whole_splits(b)) if split == "train" and parts[0] != parts[1] else (a, b)


def _confounder(run: PlannedRun, split: str, settings: MeasureOptions | None, role: str) -> dict[str, Step]:
    """The step that holds the network's inputs, if a measure needs them: the images, or a cache of text embeddings."""
    if settings is None or not any(name.endswith("_deconfounded") for name in settings.measures):
        return {}
    task = run.config.dataset.traits
    if task.has_objects:
        problem = "deconfounded measures need one input for each sample, and a detector's samples are its queries"
        raise run.config.document.error(("analyses", "similarity", "measures"), f"{problem}; remove them")
    if run.config.input_kind.has_pixels:
        return {role: run.splits[split]}
    cache = run.config.run.cache
    # A class token's embedding is the same for every text.
    if (task.scores_each_token or cache.pooling == "mean") and (cache.layers is None or 0 in cache.layers):
        return {role: run.caches[split]}
    pooling = {} if task.scores_each_token else {"pooling": "mean"}
    return {role: plan_cache(run.config, run.subject, run.splits[split], layers=[0], **pooling)}


def _tower_caches(run: PlannedRun) -> dict[str, Step]:
    """Each tower's layers in the space that the two share, on the most held-out of the reported splits."""
    family = run.subject.model.family
    if not run.config.dataset.traits.has_two_towers or family is None:
        return {}
    split = run.splits[most_held_out(run.caches)]
    return {
        role: plan_cache(run.config, run.subject.with_args(tower=tower), split, pooling="projected", layers=None)
        for role, tower in (("image_tower", None), ("text_tower", "text"))
    }


def _check_cosine(planning: Planning, similarity: Similarity) -> None:
    models = [run.subject.model for run in planning.runs]
    uneven = [model.words for model in models if model.family and not model.family.shared_readout]
    if not uneven or not set(similarity.measures) & set(NEED_EQUAL_WIDTHS):
        return
    problem = f"the sample-wise cosine needs equal widths, and those of {uneven[0]} differ by layer"
    if len(uneven) == len(models) and "measures" in similarity.model_fields_set:
        raise planning.error(f"{problem}; remove it, and use cka, which takes any", "similarity", "measures")
    planning.warn(f"{problem}, so it is left out for such models", "similarity", "measures")
