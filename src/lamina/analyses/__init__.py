"""One folder for each analysis, and the names with which a plug-in makes its own. See docs/analyses.md."""

from lamina.study.analysis import Analysis, Claimable, Metric, Section, Share, Source
from lamina.study.plan.parts import Part, Planning, run_part
from lamina.study.schema.base import Settings, Spec
from lamina.study.specs import SubjectSpec
from lamina.study.step import Kind

__all__ = [
    "Analysis",
    "Claimable",
    "Kind",
    "Metric",
    "Part",
    "Planning",
    "Section",
    "Settings",
    "Share",
    "Source",
    "Spec",
    "SubjectSpec",
    "run_part",
]
