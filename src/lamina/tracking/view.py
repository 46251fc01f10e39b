"""The saved view that `lamina ui` links to, in the form in which MLflow's UI keeps one in a tag of the experiment."""

from collections.abc import Sequence
from typing import Any

from lamina.study.plan.build import StudyPlan
from lamina.tracking.cells import PLACES, params_of
from lamina.tracking.node import Node, as_key, as_text

VIEW = "lamina"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
_MOST_AXES, _MOST_METRICS = 16, 3
"""So that the view fits in a tag."""


def view_of(study: StudyPlan, nodes: Sequence[Node]) -> dict[str, Any]:
    """The study's present runs without their steps, the best mean over layers first."""
    metrics = dict(list(_main_metrics(study, nodes).items())[:_MOST_METRICS])
    params, names = [params_of(run) for run in study.runs], list(study.runs[0].levels) or ["model", "dataset"]
    axes = {as_key(name): {as_text(own[name]) for own in params} for name in names[:_MOST_AXES]}
    figures = [f"{metric}_{place}" for metric in metrics for place in PLACES]
    columns = {f"params.`{key}`": _width(key, *texts) for key, texts in axes.items()}
    columns |= {f"metrics.`{key}`": _width(key) for key in figures}
    # A run's name repeats its axes, and the date cannot be hidden, so only its status icon is left.
    narrow = {"attributes.`Run Name`": 170, "runDateAndNestInfo": 44}
    charts = [{"type": "LINE", "metricKey": f"layers/{key}"} for key in metrics]
    first, higher_is_better = next(iter(metrics.items()))
    section = {"uuid": VIEW, "name": "By layer", "display": True, "isReordered": True, "columns": 1, "cardHeight": 460}
    line = {"xAxisKey": "step", "xAxisScaleType": "linear", "scaleType": "linear", "lineSmoothness": 0}
    card = {"metricSectionId": VIEW, "isGenerated": False, "deleted": False, "runsCountToCompare": 100} | line
    return {
        "searchFilter": "tags.`lamina.kind` = 'run' and tags.`lamina.in_study` = 'true'",
        "orderByKey": f"metrics.`{first}_mean`",
        "orderByAsc": not higher_is_better,
        "selectedColumns": [*columns, "attributes.`Models`"],
        "columnOrder": [*narrow, *columns],
        "columnWidths": narrow | columns,
        "runsHiddenMode": "SHOW_ALL",
        "compareRunCharts": [card | chart | {"uuid": f"{VIEW}-{number}"} for number, chart in enumerate(charts)],
        "compareRunSections": [section],
        # Or else the UI sorts the sections by name.
        "isAccordionReordered": True,
    }


def _width(*texts: str) -> int:
    return min(250, 30 + 7 * max(map(len, texts)))


def _main_metrics(study: StudyPlan, nodes: Sequence[Node]) -> dict[str, bool]:
    """Each as `SPLIT/METRIC`, with whether higher is better. A model with no head has its probe, or its geometry."""
    logged = {node.key: {point.key for _, point in node.summary} for node in nodes}
    found: dict[str, bool] = {}
    for run in study.runs:
        choices = (
            (f"{split}/{metric}", run.higher_is_better or metric != run.metric)
            for metric in (run.metric, "accuracy", "probe", "cka_to_last")
            for split in ("test", "validation", "train")
        )
        own = logged.get(run.id, set())
        for key, higher in choices:
            if f"{key}_last" in own:
                found[key] = higher
                break
    return found or {f"test/{study.runs[0].metric}": study.runs[0].higher_is_better}
