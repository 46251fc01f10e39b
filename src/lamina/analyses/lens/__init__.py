"""The tuned lens of Belrose et al. (arXiv 2303.08112): each layer is translated into the last before it is read."""

from lamina.analyses.lens.plan import plan
from lamina.analyses.lens.settings import Lens
from lamina.study.analysis import Analysis, Metric, Section
from lamina.study.step import Kind

_METRICS = {
    "lens_accuracy": Metric("Accuracy of the tuned lens", "Lens accuracy", "The head, after the layer's translator."),
    "lens_loss": Metric("Loss of the tuned lens", "Lens loss", "The loss of the head, after the layer's translator."),
    "lens_kl": Metric(
        "Divergence of the tuned lens",
        "KL from the last layer (nats)",
        "How far the lens's probabilities are from the model's own. It is 0 where a layer foretells the output.",
    ),
}
_LENS = Kind(
    "Fit a translator for each layer of one network, and score them on held-out rows.",
    "lamina.analyses.lens.run:run",
    runs_model=True,
    costly=True,
    asks_as="cache",
)

ANALYSIS = Analysis(
    settings=Lens,
    plan=plan,
    steps={"lens": _LENS},
    metrics=lambda planning: _METRICS if planning.settings else {},
    compared={"accuracy": "lens_accuracy", "f1": "lens_accuracy", "loss": "lens_loss"},
    sections={"Tuned lens": Section("layers", "lamina.analyses.lens.report:charts")},
    findings="lamina.analyses.lens.report:findings",
)
