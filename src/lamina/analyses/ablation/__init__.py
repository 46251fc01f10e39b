"""What each axis of the grid does to the early layers and to the last. It opens the report of any study with axes."""

from lamina.study.analysis import Analysis

ANALYSIS = Analysis(
    settings={},
    opening="lamina.analyses.ablation.report:opening",
    findings="lamina.analyses.ablation.report:findings",
    general=True,
)
