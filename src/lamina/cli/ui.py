"""`lamina ui`."""

from typing import Annotated

import typer

from lamina.cli.options import DEFAULT_RESULTS, ResultsOption
from lamina.launch.folder import results_at
from lamina.tracking.server import serve


def ui(
    results: ResultsOption = DEFAULT_RESULTS,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port, on 127.0.0.1.")] = 5000,
) -> None:
    """Browse the runs in MLflow's UI."""
    serve(results_at(results), port)
