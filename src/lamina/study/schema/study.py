"""The top level of a study file."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from lamina.store.layout import RESERVED_NAMES
from lamina.study.schema.analyses import Analyses
from lamina.study.schema.base import Label, Settings, Several
from lamina.study.schema.claims import Claim
from lamina.study.schema.data import Dataset
from lamina.study.schema.model import Model
from lamina.study.schema.resources import Resources
from lamina.study.schema.run import Run


def _check_folder_name(name: str) -> str:
    if name.lower() in RESERVED_NAMES or name.lower().startswith("mlflow.db"):
        raise ValueError(f"lamina keeps '{name}' for itself in the results folder; choose another name")
    if name.startswith(".") or "/" in name or "\\" in name or len(name.encode()) > 200:
        raise ValueError(f"'{name}' cannot name a folder; use no slash, no leading dot and at most 200 bytes")
    return name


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
    """Axes, with `exclude` and `include`."""
    analyses: Analyses = Analyses()
    """What to compute beyond the defaults."""
    claims: Several[Claim] = []
    """Statements that the report tests."""
    controls: Several[Annotated[dict[str, Any], Field(min_length=1)]] = []
    """Runs that are not meant to learn, by their values of axes. Claims on other runs that did not get no verdict."""
    resources: Resources = Resources()
    """What jobs ask for."""
    plugins: dict[Label, str] = {}
    """Names for your own functions, each `file.py:function`. The file and your modules that it imports enter ids."""
