"""The top level of a study file."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from lamina.store.layout import RESERVED_NAMES
from lamina.study.schema.base import Label, Settings, Several
from lamina.study.schema.claims import Claim
from lamina.study.schema.data import Dataset
from lamina.study.schema.model import Model
from lamina.study.schema.report import Report
from lamina.study.schema.resources import Resources
from lamina.study.schema.run import Run


def _check_folder_name(name: str) -> str:
    if name.lower() in RESERVED_NAMES or name.lower().startswith("mlflow.db"):
        raise ValueError(f"lamina keeps '{name}' for itself in the results folder; choose another name")
    if name.startswith(".") or "/" in name or "\\" in name or len(name.encode()) > 200:
        raise ValueError(f"'{name}' cannot name a folder; use no slash, no leading dot and at most 200 bytes")
    return name


class Analyses(Settings):
    """Layer-wise accuracy, loss, saturation, cosine and CKA to the last layer need no entry here."""

    @model_validator(mode="before")
    @classmethod
    def _bare_key_means_defaults(cls, values: Any) -> Any:
        """A bare key, or `true`, asks for an analysis with its defaults; `false` switches it off."""
        if not isinstance(values, dict):
            return values
        return {key: {} if v is None or v is True else v for key, v in values.items() if v is not False}


class StudyFile(Settings):
    """A study. Paths in it are relative to the file."""

    name: Annotated[Label, AfterValidator(_check_folder_name)]
    """The study's folder under the results, and its MLflow experiment. Unset: the file's name."""
    datasets: Annotated[dict[Label, Dataset], Field(min_length=1)]
    """Data sets, under names of your choice."""
    models: Annotated[dict[Label, Model], Field(min_length=1)]
    """Models, under names of your choice."""
    run: Run = Run()
    """What every run starts from."""
    grid: dict[Label, Any] = {}
    """Axes, with `exclude` and `include`. A study may have 100,000 runs, 100 axes, and 1,000 entries in each of those
    two."""
    baseline: dict[Label, Any] = {}
    """For any axis, the value against which the `ablation` table sets the others. Unnamed, it is the axis's first."""
    analyses: Analyses = Analyses()
    """What to compute beyond the defaults."""
    claims: Several[Claim] = []
    """Statements that the report tests."""
    controls: Several[Annotated[dict[str, Any], Field(min_length=1)]] = []
    """Runs that are not meant to learn, as in `[{train.label_noise: 1.0}]`. A claim on any other run that did not learn
    gets no verdict."""
    report: Report = Report()
    """How the report and its figures look."""
    resources: Resources = Resources()
    """What jobs ask for."""
    plugins: dict[Label, str] = {}
    """Names for your own functions and analyses, each `file.py:function`. Your code enters the ids."""
