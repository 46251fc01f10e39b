"""A user's own weights: read without running pickled code, unwrapped, and loaded strictly."""

import argparse
import pickle
import re
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from lamina.errors import InputError, Notice
from lamina.models.classes import unnamed
from lamina.models.head import output_count, resize_head
from lamina.models.network import Network
from lamina.models.state_dicts import StateDict, is_under

_WRAPPERS = ("state_dict", "model_state_dict", "model", "module", "net")
_NUMPY_SCALAR = np.float64(0).__reduce__()[0]
_BESIDE_WEIGHTS: list[Any] = [
    argparse.Namespace,
    *((_NUMPY_SCALAR, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    np.dtype,
    *{type(np.dtype(code)) for code in "?" + np.typecodes["AllInteger"] + np.typecodes["Float"]},
]
"""Training scripts commonly save their arguments and their best score, under NumPy 1 or 2."""


def load_checkpoint(network: Network, path: Path) -> Network:
    """Every weight must be there and none be left over, except that the head may be absent as a whole."""
    model, outputs = network.model, network.outputs
    weights = _without_prefix(_unwrapped(_read(path), path), model.weight_names())
    if model.classifiers and (last := weights.get(f"{model.classifiers[0]}.weight")) is not None:
        if (count := len(last) - model.extra_outputs) != output_count(model):
            resize_head(model, unnamed(count))
        outputs = outputs if len(outputs) == count else unnamed(count)
    mismatch = model.load_weights(weights)
    deciding = model.classifiers or model.head
    headless = any(is_under(name, deciding) for name in mismatch.missing) and not any(
        is_under(name, deciding) for name in weights
    )
    if headless:
        mismatch = replace(mismatch, missing=[name for name in mismatch.missing if not is_under(name, model.head)])
    if mismatch:
        raise InputError(
            f"{path} does not fit the model. Of the weights, {mismatch}. "
            "Name the architecture, and give the `args`, that the checkpoint was made with"
        )
    return replace(network, has_trained_head=not headless, outputs=outputs)


def _read(path: Path) -> Any:
    if path.is_dir():
        raise InputError(f"{path} is a folder; `weights` takes a file, and `hf` a folder saved by transformers")
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(_BESIDE_WEIGHTS):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        held = f" (it holds {found[1]})" if (found := re.search(r"GLOBAL (\S+)", str(error))) else ""
        raise InputError(
            f"{path} is not a checkpoint of plain tensors{held}, and lamina runs no pickled code; "
            "save `model.state_dict()` alone, with torch.save or as safetensors"
        ) from None
    except (SafetensorError, RuntimeError, EOFError, OSError, KeyError, IndexError, ValueError) as error:
        raise InputError(f"{path} is not a readable checkpoint ({error}); copy or save it again") from None


def _unwrapped(content: Any, path: Path) -> StateDict:
    if _is_state_dict(content):
        return dict(content)
    inner = {key: v for key, v in content.items() if isinstance(v, Mapping)} if isinstance(content, Mapping) else {}
    found = [key for key, value in inner.items() if _is_state_dict(value)]
    chosen = next((key for key in _WRAPPERS if key in inner), found[0] if len(found) == 1 else None)
    if chosen is None:
        held = f"several sets of weights ({', '.join(map(str, found))})" if found else "no weights"
        raise InputError(f"{path} holds {held}; save the one state dict that you mean")
    if others := [str(key) for key in found if key != chosen]:
        warnings.warn(f"the checkpoint's '{chosen}' is used, and not its '{', '.join(others)}'", Notice, 1)
    return _unwrapped(inner[chosen], path)


def _is_state_dict(content: Any) -> bool:
    return isinstance(content, Mapping) and bool(content) and all(isinstance(v, Tensor) for v in content.values())


def _without_prefix(weights: StateDict, known: set[str]) -> StateDict:
    """Drop what DataParallel, torch.compile or a Lightning module put before the names."""
    weights = {name.replace("_orig_mod.", ""): value for name, value in weights.items()}
    cuts = ((name, cut) for name in weights for cut in range(len(name)) if cut == 0 or name[cut - 1] == ".")
    votes = Counter(name[:cut] for name, cut in cuts if name[cut:] in known)
    prefix = min(votes, key=lambda prefix: (-votes[prefix], len(prefix)), default="")
    stripped = {name.removeprefix(prefix): value for name, value in weights.items()}
    return stripped if len(stripped) == len(weights) else weights
