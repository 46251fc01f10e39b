"""Options that several commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from lamina.shipped import DEFAULT_STUDY
from lamina.study import load
from lamina.study.document import Change

OWN_STUDY = Path("study.yaml")
DEFAULT_RESULTS = Path("results")

StudiesArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[STUDY]...",
        help="A study file, the name of a shipped study, or `cpu-size` or `full-size` for the papers' studies. "
        "Without one: study.yaml or config/config.yaml if you have it, or else the shipped study `digits`.",
    ),
]
ResultsOption = Annotated[
    Path, typer.Option("--results", metavar="DIR", help="The results folder. Studies may share one.")
]
DtypeOption = Annotated[
    str | None, typer.Option("--dtype", metavar="NAME", help="float32 (the default), bfloat16, float16 or auto.")
]
TrustOption = Annotated[bool, typer.Option("--trust-remote-code", help="Run the code that comes with the model.")]
OnnxOption = Annotated[bool, typer.Option("--onnx", help="Add model.onnx, checked in ONNX Runtime.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a key, as in `run.train.lr=1e-3`. Repeatable. A relative path is looked for in the working "
        "folder, and then beside the study.",
    ),
]
CoresOption = Annotated[int | None, typer.Option(min=1, metavar="N", help="Cores to use. Default: all.")]
OnlyOption = Annotated[
    list[str] | None,
    typer.Option(
        "--only", metavar="AXIS=VALUE", help="Only the runs with this value. Repeat it for further values or axes."
    ),
]


def load_studies(
    names: Sequence[str] | None, overrides: Sequence[str | Change] | None, only: Sequence[str] | None
) -> list[load.Study]:
    default = next((path for path in (OWN_STUDY, Path("config/config.yaml")) if path.is_file()), DEFAULT_STUDY)
    return load.load_studies(names or [str(default)], overrides or (), only or ())
