"""What the user meant by a key that the study does not have, whether it is misspelt or in the wrong section."""

import typing
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from typing import Any

from pydantic import BaseModel

from lamina.study.document import Document, KeyPath
from lamina.study.schema.data import Dataset
from lamina.study.schema.run import Run
from lamina.study.schema.study import StudyFile

_OTHER_NAMES = {
    "lr": ("learning_rate", "rate", "base_lr", "max_lr"),
    "weight_decay": ("wd", "decay"),
    "batch_size": ("bs", "batch", "per_device_train_batch_size"),
    "epochs": ("num_train_epochs",),
    "schedule": ("lr_scheduler", "lr_scheduler_type"),
    "warmup": ("warmup_ratio", "warmup_steps"),
    "clip": ("grad_clip", "clip_grad", "max_grad_norm"),
    "accumulate": ("grad_accum", "gradient_accumulation_steps"),
    "optimizer": ("opt", "optim"),
    "objective": ("loss",),
    "seed": ("random_seed", "random_state"),
    "max_length": ("max_seq_length", "seq_len"),
}
"""What timm, transformers and habit call lamina's keys."""
_ALIASES = {other: name for name, others in _OTHER_NAMES.items() for other in others}
_LIKE = 0.7
_OPEN = "*"
"""Ends the path of a mapping that takes any keys, such as a model's `args`."""

_Names = tuple[str, ...]


def advice(
    document: Document, where: KeyPath, *, schema: type[StudyFile] = StudyFile, in_grid: bool = False
) -> str | None:
    """`where` leads from the top of the study to the unknown key. In the grid, keys are paths under `run`."""
    typed = tuple(map(str, next((path for path in document.overridden if path[: len(where)] == where), where)))
    # `--set model=x` is short for a longer key, where `model:` in the file is more likely `models:` misspelt.
    exact = 0.4 * document.is_overridden(typed)
    known = [path for path in _paths(schema, document.values, ()) if not in_grid or path[0] == "run"]
    ranked = (
        (score, (*path[:-1], *typed[length:]) if path[-1] == _OPEN else path)
        for path in known
        for length in (range(1, len(typed)) if path[-1] == _OPEN else [len(typed)])
        if (score := _score(typed[:length], path[:-1] if path[-1] == _OPEN else path, exact))
    )
    meant = max(ranked, key=lambda found: found[0], default=(0, ()))[1]
    if not meant or meant == typed:
        return None
    is_beside = meant[:-1] == typed[:-1] and len(typed) == len(where)
    return f"did you mean '{meant[-1] if is_beside else '.'.join(meant[in_grid:])}'?"


def _score(typed: _Names, path: _Names, exact: float) -> float:
    """0 unless the last names are alike. Among equals, a run's keys come first, and then those of training."""
    if (last := _likeness(_ALIASES.get(typed[-1], typed[-1]), path[-1])) < _LIKE:
        return 0
    sections = [max((_likeness(name, other) for other in path[:-1]), default=0) for name in typed[:-1]]
    placed = sum(like for like in sections if like >= _LIKE) / max(1, len(sections))
    return (
        3 * last
        + exact * (last == 1)
        + placed
        + 0.5 * (typed[:-1] == path[:-1])
        + 0.1 * (path[0] == "run")
        + 0.05 * ("train" in path)
    )


def _likeness(typed: str, name: str) -> float:
    return SequenceMatcher(None, typed.lower().replace("-", "_"), name.lower()).ratio()


def _paths(annotation: Any, written: Any, at: _Names) -> Iterator[_Names]:
    """Every key under `at`. Where the user chooses the names, as for models, they are those that are `written`."""
    if at == ("grid",):
        return
    annotation = Dataset if at == ("run", "data") else Run if at == ("run", "train", "start_from") else annotation
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    given = dict(enumerate(written)) if isinstance(written, list) else written if isinstance(written, Mapping) else {}
    below: dict[Any, Any] = {}
    if origin is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        below = {name: field.annotation for name, field in annotation.model_fields.items()}
    elif origin is dict and arguments[1] is Any:
        yield (*at, _OPEN)
    elif origin is dict:
        below = dict.fromkeys(typing.get_args(arguments[0]) if _is_literal(arguments[0]) else given, arguments[1])
    elif origin is list and isinstance(written, list):
        below = dict.fromkeys(given, arguments[0])
    elif not _is_literal(annotation):
        yield from (path for member in arguments for path in _paths(member, written, at))
    for name, inner in below.items():
        # A run to start from has the keys of any run, which are offered only to one who has written it.
        if at[-1:] != ("start_from",) or written:
            yield (*at, str(name))
            yield from _paths(inner, given.get(name), (*at, str(name)))


def _is_literal(annotation: Any) -> bool:
    return typing.get_origin(annotation) is typing.Literal
