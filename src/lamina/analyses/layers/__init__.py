"""What every run gets: the task's metrics at each layer, effective depth, and each layer's likeness to the last."""

from lamina.analyses.layers.settings import Depth, LayersSpec, Profile
from lamina.registry import PAST_FIRST
from lamina.study.analysis import Analysis, Metric, Section, Share
from lamina.study.metrics import TASK_METRICS
from lamina.study.plan.parts import Planning
from lamina.study.plan.runs import PlannedRun

_ALWAYS = {
    "saturated_at": Metric(
        "Saturation at each layer",
        "Share that settles here",
        "The share of samples for which this is the first layer from which the prediction stays the last layer's.",
    ),
    "cosine_to_last": Metric(
        "Cosine to the last layer",
        "Mean cosine",
        "The cosine between a sample's centred features here and at the last layer, averaged over samples.",
    ),
    "cka_debiased_to_last": Metric(
        "Debiased CKA to the last layer",
        "Debiased linear CKA",
        "How alike the samples' geometry is here and at the last layer, whatever the rotation or scale. Unrelated "
        "layers score about 0. For a language model, the first position of each window is left out.",
    ),
}
_PROFILE = {
    "block_influence": Metric(
        "Block influence", "1 − cosine to the input", "How far each block turns its input. Near 0, it does little."
    ),
    "angular_distance": Metric("Angular distance", "Angle / π", "The angle between each block's input and its output."),
    "update_size": Metric(
        "Size of each update", "Update / input", "The norm of each block's change, over its input's."
    ),
    "line_distance": Metric(
        "Distance from the straight line",
        "Distance / length",
        "How far features stray from the line between the embedding and the last layer, as a share of its length.",
    ),
    "matrix_entropy": Metric("Matrix entropy", "Nats", "High where the variance is spread over many directions."),
    "effective_rank": Metric("Effective rank", "Directions", "About how many directions the features use."),
}


def _share(planning: Planning, run: PlannedRun) -> Share:
    depth, profile = planning.asked("depth") or Depth(), planning.asked("profile")
    return Share(LayersSpec(**dict(run.scoring), depth=depth, profile=profile))


def _metrics(planning: Planning) -> dict[str, Metric]:
    """Some of them only for some tasks and models, which the `claims` table then says."""
    labels = {plugin.name: plugin.label for plugin in planning.study.plugins}
    asked = profile.measures if (profile := planning.asked("profile")) else []
    later = [name + PAST_FIRST for name in ("cosine_to_last", *asked) if name not in labels]
    known = [name for name in _PROFILE if name in asked]
    names = [*known, *(labels.get(name, name) for name in asked), *later, "cka_to_last"]
    return TASK_METRICS | _ALWAYS | {name: _PROFILE.get(name) or Metric(f"{name} by layer", name) for name in names}


ANALYSIS = Analysis(
    settings={"depth": Depth, "profile": Profile},
    share=_share,
    reader="lamina.analyses.layers.run:Reader",
    columns=(
        *("learned", "effective_depth", "effective_depth_relative"),
        *("cosine_tracks_cka", "cosine_tracks_cka_debiased", "cosine_tracks_accuracy"),
    ),
    metrics=_metrics,
    sections={"Layer by layer": Section("layers", "lamina.analyses.layers.figures:charts", ["saturated_by"])},
    findings="lamina.analyses.layers.report:findings",
    general=True,
)
