"""Smaller models: which blocks to keep, how those make up for the others, and what that costs and saves."""

from lamina.analyses.shrinking.claims import WayFigure, source
from lamina.analyses.shrinking.plan import plan
from lamina.analyses.shrinking.settings import Shrinking
from lamina.study.analysis import Analysis, Claimable, Section
from lamina.study.step import Kind

_HERE = "lamina.analyses.shrinking"

ANALYSIS = Analysis(
    settings=Shrinking,
    plan=plan,
    steps={
        name: Kind(summary, f"{_HERE}.{entry}", runs_model=True, costly=True, asks_as="cache")
        for name, summary, entry in (
            ("choose", "Choose the blocks that a smaller model keeps.", "run:choose"),
            ("shrink", "Drop the other blocks, and repair the gaps.", "run:shrink"),
            ("assess", "Score and time a smaller model, or the full one.", "assessing:run"),
        )
    },
    tables={
        "shrinking": dict(run=str, keep=int, choose=str, repair=str, blocks=str, metric=str)
        | dict(value=float, low=float, high=float, parameters=int, speedup_measured=float)
        | dict(change=float, change_low=float, change_high=float, split=str, samples=int, share=float, hardware=str)
    },
    claims=Claimable(WayFigure, source),
    sections={"Shrinking": Section("shrinking", f"{_HERE}.report:charts")},
    opening=f"{_HERE}.report:opening",
)
