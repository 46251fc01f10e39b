"""Writing a model's folder, which appears only once all that is in it has been loaded again and checked."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from lamina.errors import InputError
from lamina.export.card import Card, write_card
from lamina.export.classes import with_published_classes
from lamina.export.format import Export, read_export, write_settings
from lamina.export.library import library_of, save
from lamina.export.onnx_file import ONNX_FILE, write_onnx
from lamina.export.plain import check_plain, expect, refusing, samples
from lamina.export.plan import check_unused
from lamina.models.precision import exactly


@torch.no_grad()
def write_model(export: Export, folder: Path, card: Card, *, onnx: bool = False) -> list[str]:
    """Returns sentences on what differs from the base model, which the card has too. The network changes in place."""
    check_unused(folder)
    library = library_of(export)
    if onnx and export.network.model.dtype != torch.float32:
        raise InputError("an ONNX file is written and checked in float32; set the model's `dtype` to that")
    export.network.model.cpu().eval()
    network, labels = with_published_classes(export)
    export = replace(export, network=network)
    with _staged(folder) as staging:
        export, remarks = save(export, labels, staging)
        if not export.headless:
            _write_record(export, staging)
        plain = check_plain(export, staging) if library else None
        ports = write_onnx(export, plain, staging) if onnx else None
        if onnx and export.policy:
            remarks.append(f"{ONNX_FILE} runs all layers, with no early exit.")
        write_card(export, card, remarks, ports, staging)
        # safetensors closes its files to other users, whatever the umask.
        for weights in staging.rglob("*.safetensors"):
            shutil.copymode(staging / "README.md", weights)
    return remarks


def _write_record(export: Export, folder: Path) -> None:
    write_settings(export, folder)
    batch = samples(export)[0]
    with refusing(export, where := "loaded again by lamina"):
        again = read_export(folder).network.model
        with exactly(again):
            found = again(batch)
    expect(export, found, batch, where)


@contextlib.contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    folder = folder.absolute()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".lamina-export-", dir=folder.parent) as scratch:
        # A folder inside, since the temporary one is closed to other users.
        (staging := Path(scratch, "export")).mkdir()
        yield staging
        check_unused(folder)
        staging.rename(folder)
