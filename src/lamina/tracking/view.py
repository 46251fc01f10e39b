"""The saved view that `lamina ui` links to, in the form in which MLflow's UI keeps one in a tag of the experiment."""

from collections.abc import Sequence
from typing import Any

from lamina.study.plan.build import StudyPlan
from lamina.tracking.cells import PLACES
from lamina.tracking.node import Node, as_key

VIEW = "lamina"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
_MOST_AXES, _MOST_METRICS = 16, 3
"""So that the view fits in a tag."""


def view_of(study: StudyPlan, nodes: Sequence[Node]) -> dict[str, Any]:
    """The study's present runs without their steps, the best mean over layers first."""
    metrics = dict(list(_main_metrics(study, nodes).items())[:_MOST_METRICS])
    axes = [as_key(axis) for axis in study.runs[0].levels][:_MOST_AXES] or ["model", "dataset"]
    figures = [f"{metric}_{place}" for metric in metrics for place in PLACES]
    columns = {
        f"{kind}.`{key}`": min(250, max(90, 45 + 7 * len(key)))
        for kind, keys in (("params", axes), ("metrics", figures))
        for key in keys
    }
    charts = [{"type": "LINE", "metricKey": f"layers/{key}", "displayName": f"{key} by layer"} for key in metrics]
    first, higher_is_better = next(iter(metrics.items()))
    charts += [{"type": "BAR", "metricKey": f"{first}_{place}"} for place in ("first", "last")]
    line = {"xAxisKey": "step", "xAxisScaleType": "linear", "scaleType": "linear", "lineSmoothness": 0}
    card = {"metricSectionId": VIEW, "isGenerated": False, "deleted": False, "runsCountToCompare": 100} | line
    return {
        "searchFilter": "tags.`lamina.in_study` = 'true'",
        "orderByKey": f"metrics.`{first}_mean`",
        "orderByAsc": not higher_is_better,
        "selectedColumns": [*columns, "attributes.`Models`"],
        "columnOrder": ["attributes.`Run Name`", *columns],
        "columnWidths": {"attributes.`Run Name`": 280} | columns,
        "runsHiddenMode": "SHOW_ALL",
        "compareRunCharts": [card | chart | {"uuid": f"{VIEW}-{number}"} for number, chart in enumerate(charts)],
        "compareRunSections": [{"uuid": VIEW, "name": "By layer", "display": True, "isReordered": True}],
        # Or else the UI sorts the sections by name.
        "isAccordionReordered": True,
    }


def _main_metrics(study: StudyPlan, nodes: Sequence[Node]) -> dict[str, bool]:
    """Each as `SPLIT/METRIC`, with whether higher is better. A model with no head has its probe, or its geometry."""
    logged, found = {node.key: {point.key for _, point in node.summary} for node in nodes}, {}
    for run in study.runs:
        choices = (
            (f"{split}/{metric}", run.higher_is_better or metric != run.metric)
            for metric in (run.metric, "probe", "cka_to_last")
            for split in ("test", "validation", "train")
        )
        own = logged.get(run.id, set())
        found |= dict([(key, higher) for key, higher in choices if f"{key}_last" in own][:1])
    return found or {f"test/{study.runs[0].metric}": study.runs[0].higher_is_better}
