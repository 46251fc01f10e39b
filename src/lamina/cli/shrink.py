"""`lamina shrink`: a smaller model, by way of studies that are written for you."""

import contextlib
import functools
import math
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from lamina.analyses.shrinking.plan import why_not
from lamina.analyses.shrinking.settings import Choice, Repair
from lamina.analyses.shrinking.within import fewest_within
from lamina.cli import drafts
from lamina.cli.options import DEFAULT_RESULTS, CoresOption, OnnxOption, ResultsOption, SetOption
from lamina.errors import InputError, Notice
from lamina.export.plan import check_onnx_installed, check_unused
from lamina.launch.driver import run_plan, snakemake_command
from lamina.launch.folder import results_at
from lamina.launch.terminal import OUT, print_warning
from lamina.registry import traits_of
from lamina.study.dotted import merged
from lamina.study.frozen import FrozenPlan
from lamina.study.load import load_study
from lamina.study.plan.runs import plan_runs
from lamina.study.plan.splits import plan_splits
from lamina.study.schema.prepare import Prepare
from lamina.study.sources import Sources

_Launch = Callable[[str, Sequence[int]], FrozenPlan]
"""Makes models of these depths, and scores them on this split."""


def shrink(
    model: drafts.ModelArgument,
    data: drafts.DataArgument,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new folder.")],
    keep: Annotated[int | None, typer.Option(min=1, metavar="N", help="Keep this many blocks.")] = None,
    within: Annotated[
        float | None,
        typer.Option(metavar="X", help="Keep the fewest blocks that lose no more than this of the main metric."),
    ] = None,
    choose: Annotated[Choice | None, typer.Option(help="Default: `greedy`, if that takes minutes.")] = None,
    repair: Annotated[Repair | None, typer.Option(help="Default: the best that takes minutes.")] = None,
    test: Annotated[
        str | None, typer.Option(metavar="FILE", help="Report on this. Default: rows held out of DATA.")
    ] = None,
    onnx: OnnxOption = False,
    task: drafts.TaskOption = None,
    text: drafts.Column = None,
    label: drafts.Column = None,
    sheet: drafts.SheetOption = None,
    limit: drafts.LimitOption = None,
    weights: drafts.WeightsOption = None,
    results: ResultsOption = DEFAULT_RESULTS,
    overrides: SetOption = None,
    cores: CoresOption = None,
) -> None:
    """Save a model with fewer blocks, which its own library loads, and say what that costs and saves."""
    _check_options(keep, within, overrides or ())
    check_unused(out)
    if results.resolve().is_relative_to(out.resolve()):
        raise InputError(f"{out} would hold the results too, and is for the model alone; change OUT or --results")
    if onnx:
        check_onnx_installed()
    store = results_at(results, to_write=True)
    sources = Sources(store, provisional=False)
    study, dataset = drafts.draft(model, data, store, task, text, label, sheet, limit, weights)
    study["run"] = {"cache": {"layers": []}}
    if lack := _why_unlabelled(study, dataset, overrides or (), sources):
        if not test:
            raise InputError(f"{lack}. With labelled rows under --test, DATA needs no labels")
        OUT.print(f"{data} is read without labels, and those of {test} are used.")
        of_test = drafts.draft(model, test, store, task, text, label, sheet, limit, weights)[1]
        dataset |= {"unlabelled_train": True, "task": of_test["task"]}
    _arrange_rows(study, dataset, test, overrides or (), sources, decides=keep is None)
    with drafts.tried(study, overrides or ()) as tried:
        (run,) = plan_runs(tried, sources)
        if problem := why_not(run, sources):
            raise InputError(f"cannot shrink: {problem}")
    # Only now, so that a refusal need not wait for torch.
    from lamina.export.shrunk import export_shrunk, foresee

    costs = foresee(run, sources)
    if costs.depth <= (keep or 1):
        cure = f"give --keep 1 to {costs.depth - 1}" if costs.depth > 1 else "it cannot shrink"
        raise InputError(f"the model has {costs.depth} block{'s' * (costs.depth > 1)}; {cure}")
    way = costs.best_way(keep, choose, repair)
    (chosen,), (repaired,) = way["choose"], way["repair"]
    OUT.print(f"Shrinking from {costs.depth} blocks, with --choose {chosen} --repair {repaired}.")

    def launch(split: str, depths: Sequence[int]) -> FrozenPlan:
        own = {"run": {"cache": {"splits": [split]}}, "analyses": {"shrinking": {"keep": list(depths), **way}}}
        frozen = drafts.kept("shrink", merged(study, own), overrides, store)
        if status := run_plan(frozen, snakemake_command(cores, (), ())):
            raise typer.Exit(status)
        return frozen

    reasons = []
    if keep is None:
        keep = fewest_within(within or 0, costs.depth, functools.partial(_losses, launch), costs.can_try_all(repaired))
        found = f"{keep} block{'s are' if keep > 1 else ' is'} the fewest found to lose no more than {within:g}"
        reasons.append(f"On validation rows, {found}.")
        OUT.print(reasons[0])
    frozen = launch("test", [keep])
    (run,) = plan_runs(load_study(frozen.plan.studies[0].file, overrides or ()), sources)
    saved, *remarks = export_shrunk(frozen, run, out, (chosen, repaired), reasons, onnx=onnx)
    OUT.print(" ".join([f"Saved {saved} in {out}.", *remarks]))
    if keep == costs.depth:
        print_warning(f"no smaller model is within {within:g}, so this one has all blocks; allow more, or use --keep")


def _check_options(keep: int | None, within: float | None, overrides: Sequence[str]) -> None:
    if (keep is None) == (within is None):
        raise InputError("give either --keep N, for so many blocks, or --within X, for the fewest that are good enough")
    if within is not None and not 0 <= within < math.inf:
        raise InputError(f"--within {within:g}: give how much of the main metric may be lost, such as 0.01")
    own = ("grid", "run.cache.splits", *(f"analyses.shrinking.{key}" for key in ("keep", "choose", "repair")))
    if key := next((key for key in own for text in overrides if text.startswith((f"{key}=", f"{key}."))), None):
        raise InputError(f"--set {key}: this command makes one model, by its own options; for more, write a study")


def _why_unlabelled(
    study: dict[str, Any], dataset: dict[str, Any], overrides: Sequence[str], sources: Sources
) -> InputError | None:
    """What is wrong with the labels of DATA's first file, if nothing else is."""
    from lamina.data.readers.files import read_files

    if "files" not in dataset or not traits_of(dataset["task"]).has_row_labels:
        return None
    # Those that cut or add splits apply only once the files have their roles.
    with drafts.tried(study, [text for text in overrides if not re.match(r"[^=]*\.(split|files)\b", text)]) as tried:
        spec = plan_splits(tried.configs[0], sources)["test"].spec(Prepare)
    paths = [Path(dataset["files"]["test"][0])]
    reading = spec.reading.model_copy(update={"sheet": spec.source.sheet, "also_classes": spec.also_classes})
    with warnings.catch_warnings(action="ignore", category=Notice):
        try:
            read_files(paths, reading)
        except InputError as error:
            with contextlib.suppress(InputError):
                read_files(paths, reading.model_copy(update={"unlabelled_train": True}))
                return error
    return None


def _arrange_rows(
    study: dict[str, Any],
    dataset: dict[str, Any],
    test: str | None,
    overrides: Sequence[str],
    sources: Sources,
    *,
    decides: bool,
) -> None:
    """Training rows choose and repair, validation rows decide on a depth, and test rows are reported on."""
    if "files" in dataset:
        dataset["files"] = {"train": dataset["files"]["test"]}
    if test:
        if "files" not in dataset or "files" not in (second := drafts.data_entry(test)):
            raise InputError("--test goes with files; a named data set is reported on its own test rows")
        dataset["files"] |= second["files"]
    with drafts.tried(study, overrides) as tried:
        splits = plan_splits(tried.configs[0], sources)
    if cuts := [split for split in ("test", "validation")[: 1 + decides] if split not in splits]:
        dataset["split"] = dict.fromkeys(cuts, "default")
        dataset["split"] |= {"validation_from": "test"} if "unlabelled_train" in dataset else {}


def _losses(launch: _Launch, depths: Sequence[int]) -> dict[int, float]:
    """How much of the main metric each of these depths loses on the validation rows."""
    import polars as pl

    frozen = launch("validation", depths)
    folder = frozen.results.step(frozen.plan.tables_of(frozen.plan.studies[0])).path
    table = pl.read_parquet((folder / "shrinking.parquet").read_bytes()).drop_nulls("choose")
    sign = 1 if table["metric"][0] == "loss" else -1
    return dict(table.select("keep", sign * pl.col("change").fill_null(math.nan)).iter_rows())
