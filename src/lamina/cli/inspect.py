"""`lamina inspect`: a study of one model on one data set, written for you."""

import contextlib
import functools
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

from lamina.cli.options import DEFAULT_RESULTS, CoresOption, DtypeOption, ResultsOption, SetOption, TrustOption
from lamina.errors import InputError
from lamina.launch import summary
from lamina.launch.driver import run_plan, snakemake_command
from lamina.launch.folder import freeze, results_at
from lamina.registry import BUILTINS, DEFAULT_TASK, tasks_with, traits_of
from lamina.store.digests import files_under
from lamina.store.layout import Results
from lamina.store.records import digest_of, write_atomically
from lamina.study.catalogues import catalogue
from lamina.study.configs import Config
from lamina.study.load import load_study
from lamina.study.plan.models import PinnedModel, pin_model
from lamina.study.plan.runs import most_held_out
from lamina.study.plan.splits import plan_splits
from lamina.study.sources import Sources, find_paths

_COLUMNS = (
    *("accuracy", "f1", "pearson", "spearman", "ap50", "retrieval"),
    *("probe", "probe_f1", "loss", "saturated_at", "variability"),
)
_GEOMETRY = ("cosine_to_last", "cka_debiased_to_last", "block_influence")
_SCORED_ROWS = 5_000
_TABLES = (".csv", ".tsv", ".jsonl", ".json", ".parquet", ".label", ".xlsx", ".xlsm", ".xls", ".ods")

Column = Annotated[str | None, typer.Option(metavar="COLUMN", help="By name or by index from 0, if there is doubt.")]


def inspect(
    model: Annotated[str, typer.Argument(help="A Hub id, a folder for transformers, or a timm architecture.")],
    data: Annotated[str, typer.Argument(help="A file, a glob, a folder, `hub:ID`, or `digits`.")],
    task: Annotated[str | None, typer.Option(help="Default: the model's usual task for such a file.")] = None,
    text: Column = None,
    label: Column = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of an Excel workbook.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the first N rows, or windows.")] = None,
    weights: Annotated[str | None, typer.Option(metavar="FILE", help="A checkpoint of your own.")] = None,
    dtype: DtypeOption = None,
    trust_remote_code: TrustOption = False,
    results: ResultsOption = DEFAULT_RESULTS,
    overrides: SetOption = None,
    cores: CoresOption = None,
) -> None:
    """Analyse one model on one data set, with no YAML. The study that this writes is kept beside its report."""
    store, model_name, data_name = results_at(results, to_write=True), _short(model), _short(data)
    entry = _model(model) | ({"weights": str(Path(weights).expanduser().absolute())} if weights else {})
    entry |= {key: value for key, value in {"dtype": dtype, "trust_remote_code": trust_remote_code}.items() if value}
    dataset = _data(data) | ({"limit": dict.fromkeys(("train", "validation", "test"), limit)} if limit else {})
    dataset |= {key: int(v) if v.isdecimal() else v for key, v in {"text": text, "label": label}.items() if v}
    dataset |= {"sheet": sheet} if sheet else {}
    dataset["task"] = task = task or _task_by_content(entry, dataset, store) or _usual_task(entry, data, store)
    study: dict[str, Any] = {"datasets": {data_name: dataset}, "models": {model_name: entry}}
    study["analyses"] = {"similarity": {}, "profile": {}}
    if task in tasks_with(has_classed_features=True):
        with _tried(study, overrides or ()) as tried:
            splits = plan_splits(tried, Sources(store, provisional=False))
        split = next(name for name in ("train", "validation", "test") if name in splits)
        scored = {"pooling": "readout" if traits_of(task).has_tags else "mean", "max_rows": _SCORED_ROWS}
        study["analyses"]["selection"] = {"split": split, **scored, "probe": False}
        # If the rows that are scored are those that are reported on, one pass of the model serves both.
        if split == most_held_out(splits) and not any(re.search("selection|cache", text) for text in overrides or ()):
            study["run"] = {"cache": {"also": scored}}
    name = f"inspect-{model_name}-{data_name}-{digest_of([study, overrides])[:6]}"
    path = store.study(name) / "study.yaml"
    content = yaml.safe_dump({"name": name, **study}, sort_keys=False, allow_unicode=True).encode()
    if path.exists() and path.read_bytes() != content:
        raise InputError(f"you have edited {path}; run it with `lamina run`, or delete it")
    write_atomically(path, content)
    frozen = freeze([load_study(path, overrides or ())], store, preview=False)
    summary.OUT.print(f"{dataset['task']}, from {path}")
    raise typer.Exit(run_plan(frozen, snakemake_command(cores, (), ()), functools.cache(_print_layers)))


def _short(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9]+", "-", Path(name).name)[:40].strip("-") or "unnamed"


def _model(name: str) -> dict[str, Any]:
    if Path(name).expanduser().exists():
        return {"hf": str(Path(name).expanduser().absolute())}
    if name.startswith(("timm:", "timm/")):
        return {"timm": name[len("timm:") :]}
    return {"timm": name} if "/" not in name and name.partition(".")[0] in catalogue("timm") else {"hf": name}


def _data(name: str) -> dict[str, Any]:
    if name.startswith("hub:"):
        hub = name.removeprefix("hub:")
        return {"hub": str(Path(hub).absolute()) if Path(hub).is_dir() else hub}
    if name in BUILTINS.entries and not Path(name).exists():
        return {"builtin": name}
    try:
        return {"files": {"test": [str(path) for path in find_paths(name, [Path.cwd()])]}}
    except FileNotFoundError:
        raise InputError(f"no file matches '{name}'; for a data set on the Hub, write hub:{name}") from None


@contextlib.contextmanager
def _tried(study: dict[str, Any], overrides: Sequence[str] = ()) -> Iterator[Config]:
    """The run of a draft. Errors lose their place in that file, which the user never saw."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "study.yaml")
        path.write_text(yaml.safe_dump(study))
        try:
            yield load_study(path, [text for text in overrides if not text.startswith("analyses.")]).configs[0]
        except InputError as error:
            raise InputError(re.sub(rf"^{re.escape(str(path))}[^:]*: ", "", str(error))) from None


def _pinned(entry: dict[str, Any], store: Results, task: str = DEFAULT_TASK) -> PinnedModel:
    with _tried({"datasets": {"any": {"task": task, "hub": "any"}}, "models": {"model": entry}}) as tried:
        return pin_model(tried, Sources(store, provisional=False))


def _task_by_content(entry: dict[str, Any], dataset: dict[str, Any], store: Results) -> str | None:
    """Tags and scores decide a text model's task. Data on the Hub is not at hand, so there a tagger's head does."""
    from lamina.data.content import content_of

    (tagging,), (similarity,), regression = (
        tasks_with(has_tags=True),
        tasks_with(embeds=True),
        tasks_with(label="number")[0],
    )
    if not (family := _pinned(entry, store).family) or tagging not in family.tasks:
        return None
    if "files" not in dataset:
        return tagging if "hub" in dataset and _pinned(entry, store, tagging).has_trained_head else None
    first = Path(dataset["files"]["test"][0])
    files = files_under(first) if first.is_dir() else [first]
    keys = {key: dataset[key] for key in ("text", "label", "sheet") if key in dataset}
    content = content_of(files[-1], **keys) if files else None
    if content in (None, "tags"):
        return content and tagging
    model = _pinned(entry, store, regression)
    if content == "graded pairs" and model.has_trained_head:
        return None
    return regression if content == "scores" or (model.has_trained_head and len(model.labels) == 1) else similarity


def _usual_task(entry: dict[str, Any], data: str, store: Results) -> str:
    """A model's first task, but a language model classifies a table, and CLIP all but a file of captions."""
    family = _pinned(entry, store).family
    tasks, suffix = family.tasks if family else [DEFAULT_TASK], Path(data.removesuffix(".gz")).suffix.lower()
    classifies = suffix in _TABLES if traits_of(tasks[0]).predicts_next_token else suffix != ".json"
    return next((task for task in tasks if classifies and traits_of(task).has_row_classes), tasks[0])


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
    summary.print_table(["layer", *(name.replace("_", "\n") for name in metrics)], rows)
    if (table["source"] != table["metric"]).any():
        summary.OUT.print("Cosine, CKA and block influence leave out the first position of each window.")
    # From training rows, the report's findings give the advice.
    if len(scored) and scored["split"][0] != "train":
        _print_advice(scored["layer"].to_list(), scored["value"].to_list())


def _print_advice(layers: list[int], variability: list[float]) -> None:
    """A lone file is analysed as test rows, and only the user knows whether it will be trained on."""
    from lamina.analyses.selection.report import advised_layers
    from lamina.measures.selection import preferred

    if len(layers) == max(layers) and (best := preferred("variability", layers, variability)):
        summary.OUT.print(f"If these rows are for training and not for testing, {advised_layers(best)}.")
