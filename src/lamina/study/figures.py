"""The names that a claim's figure can have in a study, so that a wrong one is refused before anything is trained."""

from lamina.study.grid import RUN_COLUMNS
from lamina.study.load import Study

_OF_TASKS = ("accuracy", "loss", "f1", "matthews", "pearson", "spearman", "ap", "ap50", "retrieval")
_BY_DEFAULT = (*_OF_TASKS, "saturated_at", "cosine_to_last", "cka_to_last", "cka_debiased_to_last", "probe")
STITCHING_METRICS = ("penalty", "error", "top_error", "distance", "cka", "cka_debiased")
PAST_FIRST = "_past_first"
"""Ends the name of a measure of a language model that leaves out the first position of each window."""


def layer_metrics(study: Study) -> list[str]:
    """Some of them only for some tasks and models, which the `claims` table then says."""
    analyses, labels = study.file.analyses, {plugin.name: plugin.label for plugin in study.plugins}
    profile = analyses.profile.measures if analyses.profile else []
    return [
        *_BY_DEFAULT,
        *(labels.get(name, name) for name in profile),
        *(f"{name}{PAST_FIRST}" for name in ("cosine_to_last", *profile) if name not in labels),
        *(analyses.selection.scores if analyses.selection else ()),
        *(f"{name}_if_skipped" for name in _OF_TASKS if analyses.skipping),
    ]


def run_columns() -> list[str]:
    return sorted(RUN_COLUMNS - {"run", "state", "reason", "skipped", "tuning"})
