"""`lamina inspect`: a study of one model on one data set, written for you."""

import functools
import re
from pathlib import Path

import typer

from lamina.cli import drafts
from lamina.cli.options import DEFAULT_RESULTS, CoresOption, DtypeOption, ResultsOption, SetOption, TrustOption
from lamina.launch.driver import run_plan, snakemake_command
from lamina.launch.folder import results_at
from lamina.launch.terminal import OUT, print_table
from lamina.registry import tasks_with, traits_of
from lamina.study.plan.runs import most_held_out
from lamina.study.plan.splits import plan_splits
from lamina.study.sources import Sources

_COLUMNS = (
    *("accuracy", "f1", "pearson", "spearman", "ap50", "retrieval"),
    *("probe", "probe_f1", "loss", "saturated_at", "variability"),
)
_GEOMETRY = ("cosine_to_last", "cka_debiased_to_last", "block_influence")
_SCORED_ROWS = 5_000


def inspect(
    model: drafts.ModelArgument,
    data: drafts.DataArgument,
    task: drafts.TaskOption = None,
    text: drafts.Column = None,
    label: drafts.Column = None,
    sheet: drafts.SheetOption = None,
    limit: drafts.LimitOption = None,
    weights: drafts.WeightsOption = None,
    dtype: DtypeOption = None,
    trust_remote_code: TrustOption = False,
    results: ResultsOption = DEFAULT_RESULTS,
    overrides: SetOption = None,
    cores: CoresOption = None,
) -> None:
    """Analyse one model on one data set, with no YAML. The study that this writes is kept beside its report."""
    store = results_at(results, to_write=True)
    keys = {"dtype": dtype, "trust_remote_code": trust_remote_code}
    study, dataset = drafts.draft(model, data, store, task, text, label, sheet, limit, weights, **keys)
    study["analyses"] = {"similarity": {}, "profile": {}}
    if (task := dataset["task"]) in tasks_with(has_classed_features=True):
        with drafts.tried(study, overrides or ()) as tried:
            splits = plan_splits(tried.configs[0], Sources(store, provisional=False))
        split = next(name for name in ("train", "validation", "test") if name in splits)
        scored = {"pooling": "readout" if traits_of(task).has_tags else "mean", "max_rows": _SCORED_ROWS}
        study["analyses"]["selection"] = {"split": split, **scored, "probe": False}
        # If the rows that are scored are those that are reported on, one pass of the model serves both.
        if split == most_held_out(splits) and not any(re.search("selection|cache", text) for text in overrides or ()):
            study["run"] = {"cache": {"also": scored}}
    frozen = drafts.kept("inspect", study, overrides, store)
    raise typer.Exit(run_plan(frozen, snakemake_command(cores, (), ()), functools.cache(_print_layers)))


def _print_layers(folder: Path) -> None:
    import polars as pl

    from lamina.report.shown import shown_layers

    table = shown_layers(pl.read_parquet((folder / "layers.parquet").read_bytes()))
    scored = table.filter(metric="variability")
    table = pl.concat([table.filter(split=table["split"][0]), scored])
    values = {(layer, metric): value for layer, metric, value in table.select("layer", "metric", "value").iter_rows()}
    metrics = [name for name in (*_COLUMNS, *_GEOMETRY) if name in table["metric"]]
    rows = [
        [str(layer), *(f"{values[layer, name]:.3f}" if (layer, name) in values else "" for name in metrics)]
        for layer in table["layer"].unique().sort()
    ]
    print_table(["layer", *(name.replace("_", "\n") for name in metrics)], rows)
    if (table["source"] != table["metric"]).any():
        OUT.print("Cosine, CKA and block influence leave out the first position of each window.")
    # From training rows, the report's findings give the advice.
    if len(scored) and scored["split"][0] != "train":
        _print_advice(scored["layer"].to_list(), scored["value"].to_list())


def _print_advice(layers: list[int], variability: list[float]) -> None:
    """A lone file is analysed as test rows, and only the user knows whether it will be trained on."""
    from lamina.analyses.selection.report import advised_layers
    from lamina.measures.selection import preferred

    if len(layers) == max(layers) and (best := preferred("variability", layers, variability)):
        OUT.print(f"If these rows are for training and not for testing, {advised_layers(best)}.")
