"""Reading tensors from files, without running pickled code."""

import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from lamina.errors import InputError, a_few, notify
from lamina.study.places import ADAPTER_FILES, WEIGHT_FILES, Place, damaged

WRAPPERS = ("state_dict", "model_state_dict", "model", "module", "net")
"""The usual keys of the weights in a checkpoint, the surest first."""
_NOT_WEIGHTS = re.compile(r"optimi[sz]er|^optim(_|$)|^opt$|scheduler|scaler|rng|random_state|^training_args", re.I)
_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".pkl")
_DEEPEST = 8
HeldAs = Callable[[str, Tensor], torch.dtype] | None
"""The precision in which a tensor of this name is wanted."""


class _StandIn(list[Any]):
    """Takes the place of any class or function that a pickle names, and does nothing."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)


def read_tensors(path: Path, held_as: HeldAs = None) -> dict[str, Tensor]:
    """Under dotted names, which start with the keys that they were nested in."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; `weights` takes a file, and `hf` a folder saved by transformers")
    try:
        content = _safetensors(path, held_as) if path.suffix.lower() == ".safetensors" else _unpickled(path)
    except Exception as error:  # Bytes that are no pickle can make the reader raise nearly anything.
        if found := re.search(r"GLOBAL (\S+)", str(error)):
            raise _pickled_code(path, found[1]) from None
        if "TorchScript" in str(error):
            raise _pickled_code(path, "a TorchScript program") from None
        cause = "" if isinstance(error, pickle.UnpicklingError) else f" ({error})"
        raise damaged(path, f"a readable checkpoint{cause}") from None
    tensors = dict(_flattened(content, ""))
    if isinstance(content, Mapping) and any(isinstance(content.get(key), Mapping) for key in WRAPPERS):
        # Tensors beside a state dict are a training's records.
        records = {str(key): tensors.pop(str(key)) for key, value in content.items() if isinstance(value, Tensor)}
        tell_unused(name for name, value in records.items() if value.ndim and not _NOT_WEIGHTS.search(name))
    for held in (content, *(content.get(key) for key in WRAPPERS if isinstance(content, Mapping))):
        if isinstance(held, _StandIn) and not any(name.partition(".")[0] in WRAPPERS for name in tensors):
            raise _pickled_code(path, type(held).__name__)
    if not tensors:
        raise InputError(f"{path} holds no weights; save the model's state dict")
    return tensors


def read_folder(place: Place, names: tuple[str, ...] = WEIGHT_FILES, held_as: HeldAs = None) -> dict[str, Tensor]:
    """The first of `names` that is there. On disk, any other of them must hold the same weights."""
    if (path := place.file(*names)) is None:
        if place.unanswered:
            raise InputError(f"cannot download the weights of '{place}': {place.unanswered}")
        cure = "copy it there" + ", or name a checkpoint under `weights`" * (names == WEIGHT_FILES)
        raise InputError(f"'{place}' has no weights, since it has none of {', '.join(names)}; {cure}")
    tensors, read = _with_shards(place, path, held_as)
    if place.commit:
        return tensors
    for rival in filter(None, (place.file(name) for name in names if name != path.name)):
        try:
            others, files = _with_shards(place, rival, None)
        except InputError:
            continue
        if not _same(tensors, others):
            raise InputError(f"{path} and {rival.name} hold different weights; remove the one that you do not mean")
        read |= files
    files = {file.name for file in path.parent.iterdir() if file.suffix in _SUFFIXES}
    # An adapter and its base may share a folder.
    if names == WEIGHT_FILES:
        files -= set(ADAPTER_FILES)
    else:
        files = {name for name in files if not name.startswith(("model", "pytorch_model"))}
    if unread := sorted(name for name in files - read if not _NOT_WEIGHTS.search(name)):
        notify(f"the model's {path.name} is read, and not the {', '.join(unread)} beside it")
    return tensors


def tell_unused(names: Iterable[str]) -> None:
    if groups := sorted({".".join(name.split(".")[:2]) for name in names}):
        notify(f"weights that have no part in these results are not used: {a_few(groups, 8)}")


def _safetensors(path: Path, held_as: HeldAs) -> dict[str, Tensor]:
    """A file stays in memory as far as it was read, so it is opened anew for each tensor that is converted."""
    tensors = load_file(path)
    for name, value in sorted(tensors.items(), key=lambda item: -item[1].numel()):
        if held_as and (dtype := held_as(name, value)) != value.dtype:
            with safe_open(path, "pt") as file:
                tensors[name] = file.get_tensor(name).to(dtype)
    return tensors


def _with_shards(place: Place, path: Path, held_as: HeldAs) -> tuple[dict[str, Tensor], set[str]]:
    if path.suffix != ".json":
        return read_tensors(path, held_as), {path.name}
    if not isinstance(homes := place.settings(path.name).get("weight_map"), dict):
        raise damaged(path, "an index of shards")
    tensors: dict[str, Tensor] = {}
    for name in sorted(shards := set(homes.values())):
        if (shard := place.file(name)) is None:
            raise InputError(f"'{place}' lacks {name}, which {path.name} lists; copy or download it")
        tensors |= read_tensors(shard, held_as)
    return tensors, shards


def _same(ours: Mapping[str, Tensor], theirs: Mapping[str, Tensor]) -> bool:
    """One format may leave out tied weights and buffers, or be in half precision."""
    pairs = [(value, theirs[name]) for name, value in ours.items() if name in theirs]
    return all(a.shape == b.shape and (torch.equal(a.to(b), b) or torch.equal(a, b.to(a))) for a, b in pairs)


def _unpickled(path: Path) -> Any:
    """By torch's restricted reader, which names each class that it refuses. That class then gets a stand-in."""
    # A method or an enumeration's member is pickled as an attribute of its class.
    stand_ins: dict[str, Any] = {"builtins.getattr": lambda *_: _StandIn, f"{__name__}._StandIn": _StandIn}
    while True:
        try:
            with torch.serialization.safe_globals([(kind, name) for name, kind in stand_ins.items()]):
                return torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
        except pickle.UnpicklingError as error:
            unknown = re.search(r"GLOBAL (\S+) was not an allowed", str(error))
            filled = re.search(rf"Can only SETITEMS? .*<class '{__name__}\.(\S+)'>", str(error))
            if unknown and (name := unknown[1] if "." in unknown[1] else f"builtins.{unknown[1]}") not in stand_ins:
                stand_ins[name] = type(name, (_StandIn,), {"__module__": __name__})
            elif filled and filled[1] in stand_ins:
                stand_ins[filled[1]] = type("Mapping", (), {"__new__": lambda *_: OrderedDict()})
            else:
                raise


def _flattened(content: Any, prefix: str, depth: int = 0) -> Iterator[tuple[str, Tensor]]:
    if not isinstance(content, Mapping) or depth > _DEEPEST:
        return
    for key, value in content.items():
        if isinstance(value, Tensor):
            yield f"{prefix}{key}", value
        elif not _NOT_WEIGHTS.search(str(key)):
            yield from _flattened(value, f"{prefix}{key}.", depth + 1)


def _pickled_code(path: Path, held: str) -> InputError:
    return InputError(
        f"{path} is not a checkpoint of plain tensors (it holds {held}), and lamina runs no pickled code; "
        "save `model.state_dict()` alone, with torch.save or as safetensors"
    )
