"""Whether one network's first layers can stand in for another's."""

from lamina.analyses.stitching.claims import PairFigure, source
from lamina.analyses.stitching.plan import plan
from lamina.analyses.stitching.settings import Stitching
from lamina.study.analysis import Analysis, Claimable, Section
from lamina.study.schema.pairs import Experiments
from lamina.study.step import Kind

_STITCH = Kind(
    "Stitch one bottom to one top, at every layer.",
    "lamina.analyses.stitching.run:run",
    runs_model=True,
    costly=True,
    revision=3,
)
ANALYSIS = Analysis(
    settings=Experiments[Stitching],
    plan=plan,
    steps={"stitch": _STITCH},
    tables={
        "stitching": dict.fromkeys(("experiment", "bottom", "top", "control", "fit", "split"), str)
        | dict(layer_bottom=int, layer_top=int, error=float, top_error=float, penalty=float, unit=str)
        | dict(distance=float, cka=float, cka_debiased=float, kernel=int, fit_rows=int, fit_steps=int, test_rows=int)
        | dict(matched=bool, tolerance=float)
    },
    finish="lamina.analyses.stitching.tables:finish",
    claims=Claimable(PairFigure, source),
    sections={"Stitching": Section("stitching", "lamina.analyses.stitching.figures:charts", ["penalty", "distance"])},
    findings="lamina.analyses.stitching.report:findings",
)
