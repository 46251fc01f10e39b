"""The export format: the library's own checkpoint, and `lamina.json` for what the library has no place for."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from lamina.analyses.exits.rules import Policy
from lamina.errors import InputError
from lamina.models.build import CLASSIFIERS_FILE, load_saved
from lamina.models.network import Blueprint, Network, Origin, Shape
from lamina.models.precision import dtype_name
from lamina.models.preprocess import ImagePreprocess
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
    origin: Origin = field(default_factory=Origin)
    """Where the base model's files are."""
    max_seconds: float | None = None

    @property
    def headless(self) -> bool:
        """Its head has random weights, so only its body is saved, and lamina has nothing to predict with."""
        return not self.network.has_trained_head

    @property
    def blueprint(self) -> Blueprint:
        return Blueprint(self.settings, self.network.shape, self.origin)


def write_settings(export: Export, folder: Path) -> None:
    network, model = export.network, export.network.model
    record = {
        "model": _self_contained(export).identity(),
        "shape": asdict(network.shape),
        "outputs": network.outputs,
        "layers": model.depth,
        "preprocess": asdict(network.preprocess) if isinstance(network.preprocess, ImagePreprocess) else None,
        "classifier_per_layer": bool(model.inner_classifiers),
        "max_length": export.max_length,
        "pairs": export.pairs,
        "pixel_range": export.pixel_range,
        "max_seconds": export.max_seconds,
        "exit": asdict(export.policy) if export.policy else None,
        "source": export.source,
    }
    write_record(folder / RECORD_FILE, record, FORMAT)


def read_export(folder: Path) -> Export:
    try:
        record = read_record(folder / RECORD_FILE, FORMAT)
        settings, shape = Model.model_validate(record["model"]), Shape(**record["shape"])
        # A folder from someone else may not grant itself the right to run code.
        settings = settings.model_copy(update={"trust_remote_code": False})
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
        export = Export(network, settings, record["max_length"], record["pairs"], policy, record["source"])
        return replace(export, pixel_range=record.get("pixel_range"), max_seconds=record.get("max_seconds"))
    except InputError:
        raise
    except (OSError, ValueError, KeyError, SafetensorError) as error:
        raise InputError(f"{folder} is not a whole export ({error}); make one with `lamina export`") from error


def _self_contained(export: Export) -> Model:
    """Settings that build the network from the folder alone."""
    settings = export.settings.model_copy(update={"dtype": dtype_name(export.network.model.dtype)})
    images = export.network.preprocess
    if not settings.hf:
        files = {"weights": None, "weights_key": None, "ignore_weights": None, "adapter": None, "head": "by-name"}
        return settings.model_copy(update=files | {"args": settings.args | export.network.model.cut_args})
    # The saved configuration already holds the `args`. With these three, no image processor is looked for.
    given: dict[str, Any] = {"prompt": settings.preprocess.prompt}
    if isinstance(images, ImagePreprocess):
        given |= {"size": list(images.size), "mean": list(images.mean), "std": list(images.std)}
    return Model(family=settings.family, hf=".", dtype=settings.dtype, preprocess=Preprocessing(**given))
