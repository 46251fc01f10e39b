"""`lamina export`."""

from pathlib import Path
from typing import Annotated

import typer

from lamina.analyses.exits.plan import kept_best
from lamina.analyses.exits.settings import EXIT_RULES, KEPT_BEST, Exits
from lamina.analyses.layers.settings import Depth
from lamina.cli.options import DEFAULT_RESULTS, OnlyOption, OnnxOption, ResultsOption, SetOption, load_studies
from lamina.errors import InputError
from lamina.export.plan import check_depth_can_be_chosen, check_onnx_installed, check_unused, run_to_export
from lamina.launch.folder import freeze, results_at
from lamina.launch.terminal import OUT, print_table, print_warning
from lamina.store.skipped import ending_of
from lamina.study.frozen import FrozenPlan
from lamina.study.plan.runs import PlannedRun
from lamina.study.sources import Sources

_CURE = "bring it up to date with `lamina run`, with the same --results and --set"


def export(
    study: Annotated[str, typer.Argument(metavar="STUDY", help="A study file, or the name of a shipped study.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new folder.")],
    only: OnlyOption = None,
    depth: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Cut after this layer. Default: the relative effective depth on the validation rows.",
        ),
    ] = None,
    risk: Annotated[
        float | None,
        typer.Option(metavar="R", help="Keep all layers, and exit early, changing at most this share of predictions."),
    ] = None,
    rule: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The exit rule for --risk. Default: the study's only one, or `confidence`."),
    ] = None,
    onnx: OnnxOption = False,
    results: ResultsOption = DEFAULT_RESULTS,
    overrides: SetOption = None,
) -> None:
    """Save one run for use elsewhere: cut at a depth, or with early exit."""
    _check_options(depth, risk, rule)
    check_unused(out)
    if onnx:
        check_onnx_installed()
    (loaded,) = load_studies([study], overrides, only)
    frozen = freeze([loaded], results_at(results), preview=False)
    sources = Sources(frozen.results, provisional=False)
    run = run_to_export(loaded, sources, with_exits=risk is not None)
    if not (depth or risk):
        check_depth_can_be_chosen(run)
    _check_current(frozen, run)
    # Only now, so that a refusal need not wait for torch.
    from lamina.export.run import Promise, effective_depth, export_run

    exits = dict(loaded.file.analyses)["exits"] or Exits()
    rule = rule or (exits.rules[0] if len(exits.rules) == 1 else "confidence")
    if risk and kept_best(run, sources):
        print_warning(KEPT_BEST)
    tolerance = (dict(loaded.file.analyses)["depth"] or Depth()).tolerance
    how = Promise(rule, risk, exits.delta) if risk else depth or effective_depth(frozen, run, tolerance)
    saved, card, remarks = export_run(frozen, run, out, how, onnx=onnx)
    if card.figures and not risk:
        OUT.print(card.measured)
        print_table(list(card.figures[0]), [list(row.values()) for row in card.figures])
    OUT.print(" ".join([f"Saved {run.id} in {out}: {saved}.", *remarks]))


def _check_options(depth: int | None, risk: float | None, rule: str | None) -> None:
    if depth is not None and risk is not None:
        raise InputError("give --depth or --risk, not both")
    if risk is not None and not 0 < risk < 1:
        raise InputError(f"--risk {risk:g}: give a share between 0 and 1, such as 0.05")
    if rule is not None and EXIT_RULES.check(rule) and risk is None:
        raise InputError("--rule applies only with --risk; add that, or remove it")


def _check_current(frozen: FrozenPlan, run: PlannedRun) -> None:
    for step in filter(None, [run.subject.training, *(run.caches.values() if run.scores_layers else ())]):
        status = frozen.statuses[step.key]
        if status.state == "todo":
            raise InputError(
                f"the run is missing or stale in {frozen.results.root} ({step.kind}: {status.why}); {_CURE}"
            )
        if ending := ending_of(frozen.results.step(step.key).path):
            raise InputError(f"the run {ending}; choose another")
        if status.state == "outdated":
            print_warning(f"{step.key} was made by other code; `lamina run --refresh outdated` would redo it")
