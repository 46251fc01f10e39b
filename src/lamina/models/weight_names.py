"""Finding one model among a checkpoint's tensors, and accounting for the rest."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace

from torch import Tensor

from lamina.errors import InputError, notify, suggest
from lamina.models.layered import LayeredModel
from lamina.models.network import Blueprint
from lamina.models.state_dicts import Mismatch, StateDict, is_under
from lamina.models.weight_files import WRAPPERS, tell_unused

_ADDED = re.compile(r"(?<![^.])(_orig_mod|module|_fsdp_wrapped_module|_checkpoint_wrapped_module|_forward_module)\.")
"""By torch.compile, DataParallel, AveragedModel, FSDP and activation checkpointing."""
_STATELESS = re.compile(
    r"(^|\.)(position_ids|token_type_ids|attn\.(masked_)?bias|inv_freq|num_batches_tracked|n_averaged|total_ops|"
    r"total_params)$"
)
"""Buffers that follow from the architecture, or only count."""


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])({pattern})(?![a-z])", re.IGNORECASE)


_AVERAGED = _words(r"ema|swa|avg|averaged?|shadow|momentum|encoder_k|target")
_FOR_TRAINING = _words(
    r"criteri(on|a)|crit|loss(es|fn)?|metrics?|acc|accuracy|f1|auroc|confmat|(pos|class)_weights?|queue|center|"
    r"temperature|mask_token|teacher|discriminator|aux|auxlogits|projector|projection|proj_head|predictor|prototypes|"
    r"(dino|ibot|contrastive|v|value)_head"
)
_HEADS = _words(r"heads?|fc\d*|classifier|linear\d*|mlp|proj|decoder|pooler|score|outputs?|logits|predictions?|cls")
_WHOLE = 0.8
"""A prefix with this share of the best one's fitting names holds another copy of the model."""


@dataclass(frozen=True)
class Found:
    weights: dict[str, Tensor]
    """Under the model's names."""
    outside: dict[str, Tensor]
    """What lay beside the model."""


def plain(name: str) -> str:
    return _ADDED.sub("", name)


def find_model(tensors: StateDict, model: LayeredModel, key: str | None, source: object) -> Found:
    """`key` is the model's `weights_key`."""
    known = {plain(name): name for name in model.weight_names()}
    copies = _copies(tensors, known)
    if key and not any(f".{key}." in f".{copy}" for copy in copies):
        choices = suggest(key, [copy.removesuffix(".") for copy in copies if copy])
        raise InputError(f"`weights_key` is '{key}', and {source} has no such set of weights; {choices}")
    exact = [copy for copy in copies if copy == f"{key}."]
    prefix = _chosen(exact or [copy for copy in copies if not key or f".{key}." in f".{copy}"], source)
    others = [_own_part(copy, prefix) for copy in copies if copy != prefix]
    if others and not key:
        names = ", ".join(f"'{other.removesuffix('.')}'" for other in others)
        used = f"'{prefix.removesuffix('.')}' is" if prefix else "plain weights are"
        notify(f"the checkpoint's {used} used, and not its {names}; `weights_key` chooses")
    weights, outside = {}, {}
    # A head may lie beside its backbone, and the nearest is that backbone's.
    for name in sorted(tensors, key=lambda name: -len(_shared(name, prefix))):
        shared = _shared(name, prefix)
        if any(name.startswith(other) and len(other) > len(shared) for other in others) or (
            shared != prefix and shared in others
        ):
            continue
        own = known.get(short := plain(name.removeprefix(shared)), short)
        if own not in weights and (shared == prefix or (short in known and is_under(own, model.head))):
            weights[own] = tensors[name]
        else:
            outside[name] = tensors[name]
    # Beside `state_dict` or the like, a checkpoint holds the rest of a training, and no part of the model.
    if (wrapper := prefix.partition(".")[0]).endswith("state_dict"):
        tell_unused([name for name in outside if not is_under(name, [wrapper]) and tensors[name].ndim])
        outside = {name: value for name, value in outside.items() if is_under(name, [wrapper])}
    return Found(weights, outside)


def _copies(tensors: StateDict, known: Collection[str]) -> list[str]:
    """The prefixes under which the model's names are found."""
    fitting: dict[str, set[str]] = defaultdict(set)
    for name in tensors:
        for cut in (0, *(match.end() for match in re.finditer(r"\.", name))):
            if plain(name[cut:]) in known and not _ADDED.match(name[cut:]):
                fitting[name[:cut]].add(name)
    copies: list[str] = []
    taken: set[str] = set()
    most = max(map(len, fitting.values()), default=0)
    for prefix in sorted(fitting, key=lambda prefix: (-len(fitting[prefix]), len(prefix))):
        if len(fitting[prefix] - taken) >= _WHOLE * most:
            copies.append(prefix)
            taken |= fitting[prefix]
    return copies or [""]


def _chosen(copies: list[str], source: object) -> str:
    """The weights that training updated, before any average of them."""

    def rank(prefix: str) -> tuple[bool, int]:
        first = prefix.partition(".")[0]
        place = WRAPPERS.index(first) if first in WRAPPERS else len(WRAPPERS) if first else 0
        return bool(_AVERAGED.search(prefix)), place

    best = [copy for copy in copies if rank(copy) == min(map(rank, copies))]
    if len(best) > 1:
        names = [copy.removesuffix(".") for copy in best]
        cure = f"choose one, as in `weights_key: {names[-1]}`"
        raise InputError(f"{source} holds several sets of weights ({', '.join(names)}); {cure}")
    return best[0]


def _shared(name: str, prefix: str) -> str:
    """The whole parts with which both start."""
    while not name.startswith(prefix):
        prefix = re.sub(r"[^.]*\.$", "", prefix)
    return prefix


def _own_part(copy: str, prefix: str) -> str:
    """Up to where another copy's prefix first differs from the chosen one."""
    shared = _shared(copy, prefix)
    return shared + "".join(copy.removeprefix(shared).partition(".")[:2])


def settled(mismatch: Mismatch, found: Found, model: LayeredModel, blueprint: Blueprint, *, headless: bool) -> Mismatch:
    """Without the weights that cannot change the results, which a notice lists. Any that remain are to be refused.

    `headless` says that the model's own head is not among the weights.
    """
    settings, tensors = blueprint.settings, found.weights | found.outside
    predicts = settings.head != "new" and not blueprint.trains
    body = getattr(model.network, "base_model", model.network)
    own = {re.sub(r"\d+", "0", name) for name in model.weight_names()}
    heads = [re.sub(r"\.\d+$", "", name) for name in model.head]
    widths = {len(blueprint.shape.outputs), *([1] if len(blueprint.shape.outputs) == 2 else [])}
    ignored = settings.ignore_weights or ()

    def is_harmless(name: str) -> bool:
        short = name.removeprefix(f"{getattr(model.network, 'base_model_prefix', '')}.")
        if any(f".{part}." in f".{name}." for part in ignored) or is_under(short, model.other_heads):
            return True
        if name not in found.outside and hasattr(body, short.partition(".")[0]) and not is_under(name, heads):
            # `args` may ask for fewer blocks than were published.
            return blueprint.fetch and bool(settings.args) and re.sub(r"\d+", "0", name) in own
        if _FOR_TRAINING.search(name) or _AVERAGED.search(name):
            return True
        if name in found.outside and not tensors[name].ndim:
            return True
        if not (_HEADS.search(name) or is_under(name, heads)):
            return False
        classifies = name in tensors and tensors[name].ndim == 2 and len(tensors[name]) in widths
        return not predicts or (headless and not (classifies and model.classifiers))

    left = [name for name in (*mismatch.unexpected, *found.outside) if not _STATELESS.search(name)]
    tell_unused(filter(is_harmless, left))
    missing = [name for name in mismatch.missing if not name.endswith("num_batches_tracked")]
    return replace(mismatch, missing=missing, unexpected=[name for name in left if not is_harmless(name)])


def cure_for(mismatch: Mismatch) -> str:
    """For the end of a refusal."""
    if not mismatch.unexpected or mismatch.missing or mismatch.misshapen:
        return ""
    return (
        ". If the unknown ones are a head of your own, set `head: new` for geometry and probes; if they have no part "
        "in the model's output, list them under `ignore_weights`"
    )
