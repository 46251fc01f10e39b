"""Studies of one model on one data set, which commands write from their arguments."""

import contextlib
import re
import tempfile
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
import yaml

from lamina.errors import InputError
from lamina.launch.folder import freeze
from lamina.launch.terminal import OUT
from lamina.registry import BUILTINS, DEFAULT_TASK, tasks_with, traits_of
from lamina.store.digests import files_under
from lamina.store.layout import Results
from lamina.store.records import digest_of, write_atomically
from lamina.study.catalogues import catalogue
from lamina.study.frozen import FrozenPlan
from lamina.study.load import Study, load_study
from lamina.study.plan.models import PinnedModel, pin_model
from lamina.study.sources import Sources, find_paths

_TABLES = (".csv", ".tsv", ".jsonl", ".json", ".parquet", ".label", ".xlsx", ".xlsm", ".xls", ".ods")

ModelArgument = Annotated[str, typer.Argument(help="A Hub id, a folder for transformers, or a timm architecture.")]
DataArgument = Annotated[str, typer.Argument(help="A file, a glob, a folder, `hub:ID`, or `digits`.")]
TaskOption = Annotated[str | None, typer.Option(help="Default: the model's usual task for such a file.")]
Column = Annotated[str | None, typer.Option(metavar="COLUMN", help="By name or by index from 0, if there is doubt.")]
SheetOption = Annotated[str | None, typer.Option(metavar="NAME", help="The sheet of an Excel workbook.")]
LimitOption = Annotated[int | None, typer.Option(min=1, metavar="N", help="Only the first N rows, or windows.")]
WeightsOption = Annotated[str | None, typer.Option(metavar="FILE", help="A checkpoint of your own.")]


def draft(
    model: str,
    data: str,
    store: Results,
    task: str | None,
    text: str | None,
    label: str | None,
    sheet: str | None,
    limit: int | None,
    weights: str | None,
    **keys: Any,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The study, and its data set. Files are that one's test split, and `keys` are further ones of the model."""
    entry = model_entry(model) | ({"weights": str(Path(weights).expanduser().absolute())} if weights else {})
    entry |= {key: value for key, value in keys.items() if value}
    dataset = data_entry(data) | ({"limit": dict.fromkeys(("train", "validation", "test"), limit)} if limit else {})
    dataset |= {key: int(v) if v.isdecimal() else v for key, v in {"text": text, "label": label}.items() if v}
    dataset |= {"sheet": sheet} if sheet else {}
    dataset["task"] = task or _task_by_content(entry, dataset, store) or _usual_task(entry, data, store)
    return {"datasets": {short_name(data): dataset}, "models": {short_name(model): entry}}, dataset


def kept(command: str, study: dict[str, Any], overrides: Sequence[str] | None, store: Results) -> FrozenPlan:
    """Write the study where its report will be, and plan it."""
    (model_name,), (data_name, *_) = study["models"], study["datasets"]
    name = f"{command}-{model_name}-{data_name}-{digest_of([study, overrides])[:6]}"
    path = store.study(name) / "study.yaml"
    content = yaml.safe_dump({"name": name, **study}, sort_keys=False, allow_unicode=True).encode()
    if path.exists() and path.read_bytes() != content:
        raise InputError(f"you have edited {path}; run it with `lamina run`, or delete it")
    write_atomically(path, content)
    frozen = freeze([load_study(path, overrides or ())], store, preview=False)
    OUT.print(f"{study['datasets'][data_name]['task']}, from {path}")
    return frozen


def short_name(name: str) -> str:
    """Its letters and digits, in any script. Two such names go into one folder's, whose limit is in bytes."""
    words = "".join(char if unicodedata.category(char)[0] in "LMN" else " " for char in Path(name).name).split()
    return "-".join(words)[:40].encode()[:80].decode(errors="ignore").strip("-") or "unnamed"


def model_entry(name: str) -> dict[str, Any]:
    if Path(name).expanduser().exists():
        return {"hf": str(Path(name).expanduser().absolute())}
    if name.startswith(("timm:", "timm/")):
        return {"timm": name[len("timm:") :]}
    return {"timm": name} if "/" not in name and name.partition(".")[0] in catalogue("timm") else {"hf": name}


def data_entry(name: str) -> dict[str, Any]:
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
def tried(study: dict[str, Any], overrides: Sequence[str] = ()) -> Iterator[Study]:
    """A draft, without its analyses. Errors lose their place in that file, which the user never saw."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "study.yaml")
        path.write_text(yaml.safe_dump(study))
        try:
            yield load_study(path, [text for text in overrides if not text.startswith("analyses.")])
        except InputError as error:
            raise InputError(re.sub(rf"^{re.escape(str(path))}[^:]*: ", "", str(error))) from None


def _pinned(entry: dict[str, Any], store: Results, task: str = DEFAULT_TASK) -> PinnedModel:
    with tried({"datasets": {"any": {"task": task, "hub": "any"}}, "models": {"model": entry}}) as study:
        return pin_model(study.configs[0], Sources(store, provisional=False))


def _task_by_content(entry: dict[str, Any], dataset: dict[str, Any], store: Results) -> str | None:
    """Tags and scores decide a text model's task. Data on the Hub is not at hand, so there a tagger's head does."""
    from lamina.data.content import content_of

    (tagging,), (similarity,) = tasks_with(has_tags=True), tasks_with(embeds=True)
    regression = tasks_with(label="number")[0]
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
