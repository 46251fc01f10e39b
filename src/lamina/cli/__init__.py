"""The `lamina` command."""

import sys
from pathlib import Path

import typer

import lamina
from lamina.cli.clean import clean
from lamina.cli.export import export
from lamina.cli.init import init
from lamina.cli.inspect import inspect
from lamina.cli.run import run, status
from lamina.cli.shrink import shrink
from lamina.cli.trace import trace
from lamina.cli.ui import ui
from lamina.errors import InputError
from lamina.launch.terminal import print_error
from lamina.store.disk import disk_fault

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown"
)
for _command in (run, status, export, init, inspect, shrink, trace, ui, clean):
    app.command()(_command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"lamina {lamina.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True, help="Show the version."),
) -> None:
    """Study deep networks layer by layer: one YAML file, one command, one report."""


def main() -> None:
    # Split here, because the parser would take what follows `--` for more studies.
    arguments = sys.argv[1:]
    split = arguments.index("--") if "--" in arguments else len(arguments)
    try:
        app(args=arguments[:split], prog_name="lamina", obj=arguments[split + 1 :])
    except InputError as error:
        print_error(str(error))
        sys.exit(2)
    except OSError as error:
        print_error(disk_fault(error, Path.cwd()) or str(error))
        sys.exit(1)
