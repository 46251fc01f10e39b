"""`lamina init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from lamina.cli.options import OWN_STUDY
from lamina.errors import InputError
from lamina.shipped import TEMPLATE_STUDY


def init(path: Annotated[Path, typer.Argument(help="The file to write, or a folder for it.")] = OWN_STUDY) -> None:
    """Write a commented study that runs as it is."""
    target = path if path.suffix and not path.is_dir() else path / OWN_STUDY
    if target.exists():
        raise InputError(f"{target} exists already; give another name, as in `lamina init mine.yaml`")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(TEMPLATE_STUDY.read_bytes())
    print(f"Wrote {target}. Run it with: lamina run {shlex.quote(str(target))}")
