"""`lamina trace`."""

import tempfile
from pathlib import Path
from typing import Annotated, Literal

import typer

from lamina.cli.drafts import model_entry, tried
from lamina.errors import InputError
from lamina.launch.terminal import OUT
from lamina.store.layout import Results
from lamina.study.plan.hf_source import is_folder
from lamina.study.sources import Sources
from lamina.trace.shown import page, tables
from lamina.trace.source import Source, source_of


def trace(
    context: typer.Context,
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A Hub id, or a folder for transformers.")],
    text: Annotated[str, typer.Argument(metavar="TEXT", help="In quotes. If it starts with a dash, after `--`.")] = "",
    html: Annotated[Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Also write a page.")] = None,
    dtype: Annotated[
        Literal["float32", "bfloat16", "float16", "auto"], typer.Option(help="The precision that the model runs in.")
    ] = "float32",
) -> None:
    """Show what each layer of a language model or a classifier predicts for a text."""
    text = " ".join([*[text] * bool(text), *(context.obj or ())])
    if not text:
        raise InputError('TEXT is empty; give some, as in `lamina trace MODEL "The capital of France is"`')
    if text.encode(errors="ignore").decode() != text:
        raise InputError("TEXT holds bytes that are not UTF-8; convert it, as with `iconv`")
    if html and not html.parent.is_dir():
        raise InputError(f"--html {html}: there is no folder {html.parent}; make it first")
    source = _source(model, dtype)
    # Only now, so that a refusal need not wait for torch.
    from lamina.trace.run import trace_text

    traced = trace_text(source, text)
    if html:
        html.write_text(page(traced), encoding="utf-8")
    for table in tables(traced, OUT.width, OUT.encoding):
        OUT.print(table, soft_wrap=False)
        OUT.line()
    OUT.print(traced.caption)


def _source(name: str, dtype: str) -> Source:
    """Read as a study would read it, with nothing left in the working folder."""
    if is_folder(name, ()) and not Path(name).expanduser().exists():
        raise InputError(f"there is no folder {name}; give a model's folder, or a Hub id such as owner/name")
    study = {"datasets": {"digits": {"builtin": "digits"}}, "models": {"model": model_entry(name) | {"dtype": dtype}}}
    try:
        with tempfile.TemporaryDirectory() as folder, tried(study) as draft:
            return source_of(name, draft.configs[0], Sources(Results(Path(folder)), provisional=False))
    except InputError as error:
        raise InputError(str(error).removeprefix("models.model.hf: ")) from None
