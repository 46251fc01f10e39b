"""`lamina run` and `lamina status`."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from lamina.cli.options import (
    DEFAULT_RESULTS,
    CoresOption,
    OnlyOption,
    ResultsOption,
    SetOption,
    StudiesArgument,
    load_studies,
)
from lamina.launch import summary
from lamina.launch.driver import pass_through, run_plan, snakemake_command
from lamina.launch.folder import freeze, results_at
from lamina.launch.titles import step_titles
from lamina.store import sweep
from lamina.study.document import Change
from lamina.study.state import assess


def run(
    context: typer.Context,
    studies: StudiesArgument = None,
    results: ResultsOption = DEFAULT_RESULTS,
    overrides: SetOption = None,
    only: OnlyOption = None,
    cores: CoresOption = None,
    profile: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME_OR_DIR", help="A Snakemake profile, such as `slurm`. Repeatable; later ones win."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", "-n", help="Say what would run, and change nothing.")] = False,
    refresh: Annotated[
        list[str] | None,
        typer.Option(
            metavar="STEP", help="Redo a kind of step (`train`), one step by its id, or all that is `outdated`."
        ),
    ] = None,
) -> None:
    """Bring studies up to date. Whatever follows `--` goes to Snakemake."""
    extra: list[str] = context.obj or []
    changes: list[Change] = []
    preview, folder = dry_run, Path()
    if extra:
        from lamina.launch import options  # Imports Snakemake.

        theirs = options.parse(extra)
        changes, named = options.laid_over(theirs)
        preview = dry_run or options.is_preview(theirs)
        folder, results = Path(theirs.directory or ""), Path(named or results)
    loaded = load_studies(studies, [*changes, *(overrides or ())], only)
    command = snakemake_command(cores, profile or (), [*extra, *["--dry-run"] * dry_run])
    store = results_at(folder / results.expanduser(), to_write=not preview)
    frozen = replace(freeze(loaded, store, refresh or (), preview=preview), results_as=str(results.expanduser()))
    if preview and extra:
        with tempfile.TemporaryDirectory() as scratch:
            raise typer.Exit(pass_through(frozen, command, Path(scratch)))
    for study, plan in zip(loaded, frozen.plan.studies, strict=True):
        summary.OUT.print(f"{plan.name}: {len(plan.runs)} run{'s' * (len(plan.runs) > 1)}, from {study.document.path}")
    if preview:
        summary.print_caveats(frozen)
        summary.print_status(frozen)
    else:
        raise typer.Exit(run_plan(frozen, command, steered=bool(extra)))


def status(
    studies: StudiesArgument = None,
    results: ResultsOption = DEFAULT_RESULTS,
    overrides: SetOption = None,
    only: OnlyOption = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="A list with each step, its id, its title, its state and why.")
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Check every output's checksum; the next run redoes failures.")
    ] = False,
) -> None:
    """What is done and what would run, and why."""
    frozen = freeze(load_studies(studies, overrides, only), results_at(results), preview=True)
    if verify:
        for key in frozen.plan.steps:
            if (folder := frozen.results.step(key)).manifest.exists() and (name := sweep.verify(folder)):
                summary.print_warning(f"{folder.path / name} is damaged; the next run redoes it and all that read it")
        frozen = replace(frozen, statuses=assess(frozen.plan, frozen.results))
    summary.print_caveats(frozen)
    if not as_json:
        summary.print_status(frozen)
        return
    steps, titles = frozen.plan.steps, step_titles(frozen.plan)
    rows = [
        {"step": steps[k].kind, "id": steps[k].id, "state": s.state, "why": s.why, "title": titles[k]}
        for k, s in frozen.statuses.items()
    ]
    print(json.dumps(rows, indent=1))
