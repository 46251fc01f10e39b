"""`lamina run` and `lamina status`."""

import contextlib
import json
import tempfile
from dataclasses import asdict, replace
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
from lamina.errors import InputError
from lamina.launch.driver import pass_through, run_plan, snakemake_command
from lamina.launch.estimates import Estimate, Estimates
from lamina.launch.folder import freeze, results_at
from lamina.launch.outlook import print_caveats, print_outlook, print_status
from lamina.launch.smoke import end_smoke_test, smoke_results
from lamina.launch.terminal import OUT, print_warning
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
    smoke: Annotated[
        bool, typer.Option("--smoke", help="Try every kind of step for a few batches, apart from the real results.")
    ] = False,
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
    if smoke and (preview or refresh):
        raise InputError("--smoke runs its steps from nothing, so it goes with neither a preview nor --refresh")
    # A smoke test is there to show a failure soon.
    command = snakemake_command(cores, profile or (), [*["--retries=0"] * smoke, *extra, *["--dry-run"] * dry_run])
    real = results_at(folder / results.expanduser(), to_write=not preview)
    with smoke_results(real) if smoke else contextlib.nullcontext(real) as store:
        frozen = freeze(loaded, store, refresh or (), preview=preview)
        frozen = frozen if smoke else replace(frozen, results_as=str(results.expanduser()))
        if preview and extra:
            with tempfile.TemporaryDirectory() as scratch:
                raise typer.Exit(pass_through(frozen, command, Path(scratch)))
        for study, plan in zip(loaded, frozen.plan.studies, strict=True):
            runs = f"{'a smoke test of ' * smoke}{len(plan.runs)} run{'s' * (len(plan.runs) > 1)}"
            OUT.print(f"{plan.name}: {runs}, from {study.document.path}")
        if preview:
            print_caveats(frozen)
            print_status(frozen)
            print_outlook(frozen)
            return
        code = run_plan(frozen, command, steered=bool(extra))
        if smoke:
            end_smoke_test(store, code)
    raise typer.Exit(code)


def status(
    studies: StudiesArgument = None,
    results: ResultsOption = DEFAULT_RESULTS,
    overrides: SetOption = None,
    only: OnlyOption = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="A list with each step, its id, its title, its state and its cost.")
    ] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Check every output's checksum; the next run redoes failures.")
    ] = False,
) -> None:
    """What is done and what would run, why, and what it will take."""
    frozen = freeze(load_studies(studies, overrides, only), results_at(results), preview=True)
    if verify:
        for key in frozen.plan.steps:
            if (folder := frozen.results.step(key)).manifest.exists() and (name := sweep.verify(folder)):
                print_warning(f"{folder.path / name} is damaged; the next run redoes it and all that read it")
        frozen = replace(frozen, statuses=assess(frozen.plan, frozen.results))
    print_caveats(frozen)
    if not as_json:
        print_status(frozen)
        print_outlook(frozen)
        return
    steps, titles, estimates = frozen.plan.steps, step_titles(frozen.plan), Estimates(frozen)
    rows = [
        {"step": steps[k].kind, "id": steps[k].id, "state": s.state, "why": s.why, "title": titles[k]}
        | {"gpus": frozen.plan.needs[k].gpus or 0}
        | asdict(estimates.of(k) if s.state == "todo" else Estimate(None, None))
        for k, s in frozen.statuses.items()
    ]
    print(json.dumps(rows, indent=1))
