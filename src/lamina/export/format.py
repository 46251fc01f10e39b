"""The export format: the library's own checkpoint, and `lamina.json` for what the library has no place for."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from lamina.analyses.exits.rules import Policy
from lamina.errors import InputError
from lamina.models.build import CLASSIFIERS_FILE, load_saved, save_classifiers
from lamina.models.general.text import LastToken
from lamina.models.network import Network, Shape
from lamina.models.preprocess import ImagePreprocess
from lamina.registry import traits_of
from lamina.store.records import read_record, write_record
from lamina.study.schema.model import Model, Preprocessing

RECORD_FILE = "lamina.json"
FORMAT = 1


@dataclass(frozen=True)
class Export:
    """A network with all that decides its predictions."""

    network: Network
    settings: Model
    max_length: int | None
    pairs: bool
    """Whether a row is two texts."""
    policy: Policy | None
    source: dict[str, Any]
    """Where it came from, for people to read."""
    pixel_range: list[float] | None = None
    """The data set's setting."""


def check_unused(folder: Path) -> None:
    if folder.is_symlink() or (folder.exists() and (not folder.is_dir() or any(folder.iterdir()))):
        raise InputError(f"{folder} already exists, and an export never overwrites; name a new folder")
    if not (nearest := next(path for path in folder.absolute().parents if path.exists())).is_dir():
        raise InputError(f"{folder} cannot be made, because {nearest} is a file; name another folder")


def write_export(export: Export, folder: Path, depth: int | None = None) -> None:
    """With `depth`, the network is cut there, in place. The folder appears only once what is in it has been checked."""
    network, model = export.network, export.network.model
    with torch.no_grad():
        expected = model.readout(model.advance(model.embed(network.example()), until=depth))
    if depth:
        model.keep(range(1, depth + 1))
    settings = _self_contained(export, model.cut_args)
    tokenizer = network.tokenizer
    if tokenizer and isinstance(model, LastToken):
        tokenizer = model.agree_on_padding(tokenizer)
    record = {
        "model": settings.identity(),
        "shape": asdict(network.shape),
        "outputs": network.outputs,
        "layers": model.depth,
        "preprocess": asdict(network.preprocess) if isinstance(network.preprocess, ImagePreprocess) else None,
        "classifier_per_layer": bool(model.inner_classifiers),
        "max_length": export.max_length,
        "pairs": export.pairs,
        "pixel_range": export.pixel_range,
        "exit": asdict(export.policy) if export.policy else None,
        "source": export.source,
    }
    with _staged(folder) as staging:
        model.save(staging, network.preprocess, network.outputs)
        save_classifiers(model, staging)
        if tokenizer:
            tokenizer.save(
                staging, export.max_length, whole_texts=not traits_of(network.shape.task).predicts_next_token
            )
        write_record(staging / RECORD_FILE, record, FORMAT)
        # safetensors closes its files to other users, whatever the umask.
        for weights in staging.glob("*.safetensors"):
            shutil.copymode(staging / RECORD_FILE, weights)
        with torch.no_grad():
            again = read_export(staging).network
            found = again.model(again.example())
        if found.shape != expected.shape or not torch.allclose(found, expected, rtol=1e-4, atol=1e-4):
            raise InputError("the model cannot be exported: loaded again, it does not give the run's logits")


def read_export(folder: Path) -> Export:
    try:
        record = read_record(folder / RECORD_FILE, FORMAT)
        settings, shape = Model.model_validate(record["model"]), Shape(**record["shape"])
        # Building a model seeds the generator, which belongs to the caller.
        with torch.random.fork_rng():
            network = load_saved(settings, shape, record["outputs"], folder)
        if record["classifier_per_layer"] != bool(network.model.inner_classifiers):
            raise ValueError(
                f"{CLASSIFIERS_FILE} {'is missing' if record['classifier_per_layer'] else 'is not its own'}"
            )
        if images := record["preprocess"]:
            network = replace(network, preprocess=ImagePreprocess(**images | {"size": tuple(images["size"])}))
        policy = Policy(**record["exit"]) if record["exit"] else None
        max_length, pairs, source = record["max_length"], record["pairs"], record["source"]
        return Export(network, settings, max_length, pairs, policy, source, record.get("pixel_range"))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        raise InputError(f"{folder} is not a whole export ({error}); make one with `lamina export`") from error


def _self_contained(export: Export, args: dict[str, Any]) -> Model:
    """Settings that build the network from the folder alone."""
    settings, images = export.settings, export.network.preprocess
    if not settings.hf:
        files = {"weights": None, "weights_key": None, "ignore_weights": None, "adapter": None, "head": "by-name"}
        return settings.model_copy(update=files | {"args": settings.args | args})
    # The saved configuration already holds the `args`. With these three, no image processor is looked for.
    given: dict[str, Any] = {"prompt": settings.preprocess.prompt}
    if isinstance(images, ImagePreprocess):
        given |= {"size": list(images.size), "mean": list(images.mean), "std": list(images.std)}
    return Model(family=settings.family, hf=".", preprocess=Preprocessing(**given))


@contextlib.contextmanager
def _staged(folder: Path) -> Iterator[Path]:
    check_unused(folder)
    folder = folder.absolute()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".lamina-export-", dir=folder.parent) as scratch:
        # A folder inside, since the temporary one is closed to other users.
        (staging := Path(scratch, "export")).mkdir()
        yield staging
        check_unused(folder)
        staging.rename(folder)
