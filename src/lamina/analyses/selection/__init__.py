"""Which layer to read or to tune: scores of how well each sets the classes apart, probes, and tuning strategies."""

from lamina.analyses.selection.plan import plan, share
from lamina.analyses.selection.settings import Probe, Selection
from lamina.registry import CHOOSING_SCORES
from lamina.study.analysis import Analysis, Metric, Section
from lamina.study.plan.parts import Planning

_METRICS = {
    "probe": Metric(
        "Linear probe by layer",
        "Probe score",
        "A ridge probe fitted to each layer on other rows: its accuracy or, for regression, its correlation.",
    ),
    "probe_f1": Metric("Probe F1 by layer", "Probe F1", "Of the whole entities that the same probe finds."),
    "variability": Metric(
        "Variability by layer",
        "Variability ν",
        "The spread within classes against the spread between them. The lowest layer sets the classes apart best.",
        best="lowest",
        is_ratio=True,
    ),
    "cca": Metric(
        "CCA score by layer",
        "CCA score",
        "The held-out correlation between a layer's features and the one-hot labels. The highest layer is the best.",
        best="highest",
    ),
    "rank": Metric(
        "Rank score by layer",
        "Rank score",
        "About how many directions the features of one class use. The lowest layer is the best.",
        best="lowest",
    ),
    "nc1": Metric(
        "Neural collapse 1: spread within classes",
        "NC1",
        "As variability, with classes weighted by their size. At 0, each class has collapsed to its mean.",
        best="lowest",
        is_ratio=True,
    ),
    "nc2": Metric(
        "Neural collapse 2: class means against a simplex",
        "NC2",
        "At 0, the centred class means have equal lengths and equal angles.",
    ),
    "nc3": Metric(
        "Neural collapse 3: classifier against class means",
        "NC3",
        "At 0, the classifier's rows are the class means of its input, up to one scale. At 2, they are unrelated.",
    ),
    "nc4": Metric(
        "Neural collapse 4: nearest class mean",
        "NC4",
        "The share of rows on which the classifier picks the class with the nearest mean. Collapse raises it to 1.",
    ),
}


def _metrics(planning: Planning) -> dict[str, Metric]:
    asked = planning.settings.scores if planning.settings else ()
    return {name: metric for name, metric in _METRICS.items() if name in ("probe", "probe_f1", *asked)}


ANALYSIS = Analysis(
    settings={"selection": Selection, "probe": Probe},
    plan=plan,
    share=share,
    reader="lamina.analyses.selection.run:Reader",
    columns=(
        "scored_rows",
        *(f"{name}_{what}" for name in CHOOSING_SCORES.entries for what in ("best_layer", "roughness", "tracks_probe")),
    ),
    metrics=_metrics,
    sections={"Layers to tune": Section("layers", "lamina.analyses.selection.figures:charts")},
    findings="lamina.analyses.selection.report:findings",
)
