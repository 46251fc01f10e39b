"""Early exit: each sample leaves at the first layer whose readout is sure of it."""

from lamina.analyses.exits.plan import plan
from lamina.analyses.exits.settings import Exits
from lamina.study.analysis import Analysis, Metric, Section
from lamina.study.step import Kind

_POLICY = dict(run=str, split=str, rule=str, threshold=float)
_OUTCOME = dict.fromkeys(("accuracy", "disagreement", "mean_layer", "speedup_layers"), float)
_AT_EQUAL_COST = {
    "exit_accuracy": Metric(
        "Early exit at equal cost",
        "Accuracy at this mean exit layer",
        "The accuracy when samples leave after this many layers on average.",
    )
}

ANALYSIS = Analysis(
    settings=Exits,
    plan=plan,
    steps={
        "exits": Kind("Sweep and calibrate one run's exit rules.", "lamina.analyses.exits.run:run", asks_as="analyse"),
        "timing": Kind(
            "Time one run's inference with exits.",
            "lamina.analyses.exits.timing:run",
            runs_model=True,
            costly=True,
            asks_as="cache",
        ),
    },
    tables={
        "exits": _POLICY | {"risk_bound": float} | _OUTCOME | {"calibration_rows": int},
        "exit_choice": _POLICY | _OUTCOME,
        "timing": dict(run=str, rule=str, threshold=float, rows=int, batch_size=int, seconds_full=float, seconds=float)
        | dict(speedup_layers=float, speedup_measured=float, hardware=str),
    },
    metrics=lambda planning: _AT_EQUAL_COST if planning.settings and planning.settings.equal_cost else {},
    finish="lamina.analyses.exits.tables:finish",
    sections={"Early exit": Section("exits", "lamina.analyses.exits.report:charts")},
    findings="lamina.analyses.exits.report:findings",
)
