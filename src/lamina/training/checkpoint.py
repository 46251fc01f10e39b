"""All that is needed to go on with a training, in one safetensors file.

The schedule, the place in the data and the random state are functions of the seed and the step, so the step stands
for all three.
"""

import json
import os
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from lamina.errors import Notice
from lamina.models.tuning import changing, load_changing
from lamina.store.records import check_format

FORMAT = 1


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0
    """Spent on the steps alone."""
    curves: list[tuple[int, dict[str, float]]] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)
    """Of the steps since the last point on the curve."""
    precisions: list[str] = field(default_factory=list)
    """More than one if it was resumed on a device for which `auto` means another."""
    best: dict[str, Tensor] = field(default_factory=dict)
    """The weights of the best validation so far, if those are to be kept."""
    snapshots: dict[int, dict[str, Tensor]] = field(default_factory=dict)
    """The weights after each epoch of `train.snapshots` so far."""


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    made_from: str
    """A digest of the training's inputs. A checkpoint that was made from others is not used."""
    code: str

    def save(self, model: nn.Module, optimiser: torch.optim.Optimizer, progress: Progress) -> None:
        tensors = {f"model/{name}": tensor for name, tensor in changing(model).items()}
        tensors |= {f"best/{name}": tensor for name, tensor in progress.best.items()}
        for epoch, weights in progress.snapshots.items():
            tensors |= {f"snapshot/{epoch}/{name}": tensor for name, tensor in weights.items()}
        for index, state in optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{index}/{name}": value for name, value in state.items()}
        numbers = {name: value for name, value in vars(progress).items() if name not in ("best", "snapshots")}
        about = {"format": FORMAT, "made_from": self.made_from, "code": self.code, "progress": numbers}
        partial = self.path.with_suffix(".partial")
        try:
            on_host = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
            save_file(on_host, partial, {"lamina": json.dumps(about)})
            with partial.open("rb") as file:
                os.fsync(file.fileno())
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)

    def restore(self, model: nn.Module, optimiser: torch.optim.Optimizer) -> Progress:
        """Load the checkpoint in place, if there is one that fits."""
        try:
            with safe_open(self.path, "pt") as file:
                about = json.loads(file.metadata()["lamina"])
                check_format(self.path, about["format"], FORMAT)
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        except FileNotFoundError:
            return Progress()
        except SafetensorError as error:
            print(f"{self.path} is damaged ({error}), so training starts again")
            return Progress()
        if about["made_from"] != self.made_from:
            return Progress()
        if about["code"] != self.code:
            warnings.warn("training was resumed after lamina's code had changed", Notice, stacklevel=1)
        load_changing(model, _under("model/", tensors))
        optimiser.load_state_dict(optimiser.state_dict() | {"state": _numbered("optimiser/", tensors)})
        return Progress(**about["progress"], best=_under("best/", tensors), snapshots=_numbered("snapshot/", tensors))


def _numbered(prefix: str, tensors: dict[str, Tensor]) -> dict[int, dict[str, Tensor]]:
    groups: dict[int, dict[str, Tensor]] = {}
    for key, tensor in _under(prefix, tensors).items():
        number, name = key.split("/", 1)
        groups.setdefault(int(number), {})[name] = tensor
    return groups


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
