"""Similarity between all pairs of layers, within a run and between two."""

from lamina.analyses.similarity.plan import plan, share
from lamina.analyses.similarity.settings import Similarity
from lamina.registry import MEASURES
from lamina.study.analysis import Analysis, Section
from lamina.study.step import Kind

ANALYSIS = Analysis(
    settings=Similarity,
    plan=plan,
    steps={"compare": Kind("Compare the layers of two runs.", "lamina.analyses.similarity.run:run", asks_as="analyse")},
    share=share,
    reader="lamina.analyses.similarity.run:Reader",
    tables={
        "similarity": dict(run_a=str, run_b=str, split=str, layer_a=int, layer_b=int, measure=str, value=float)
        | dict(samples=int, baseline=float, experiment=str)
    },
    sections={"Similarity": Section("similarity", "lamina.analyses.similarity.report:charts", list(MEASURES.entries))},
)
