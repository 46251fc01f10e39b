"""`resources`. Nothing here enters an id."""

import math
import re
from typing import Annotated, Any

from pydantic import BeforeValidator

from lamina.study.schema.base import Count, Natural, Settings


def _megabytes(value: Any) -> int:
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([MGT])i?B?", str(value), flags=re.IGNORECASE):
        return math.ceil(float(match[1]) * {"M": 1, "G": 2**10, "T": 2**20}[match[2].upper()])
    raise ValueError(f"{value!r} is not an amount of memory; write it with a unit, as in 500MB or 32GB")


def _seconds(value: Any) -> float:
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(s|m|min|h|d)", str(value)):
        return float(match[1]) * {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}[match[2]]
    if match := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", str(value)):
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    raise ValueError(f"{value!r} is not a time; write it with a unit, as in 30m, 12h or 2d")


def _minutes(value: Any) -> int:
    return math.ceil(_seconds(value) / 60)


class Request(Settings):
    """What one job asks for."""

    gpus: Natural | None = None
    """GPUs; with none, the CPU. Outside training, a model that is too large for one is spread over them."""
    threads: Count | None = None
    """CPU threads. Unset: one for training, whose last bits depend on it, and a share of the cores for the rest. A GPU
    job needs several, to decode images ahead of the model."""
    memory: Annotated[int, BeforeValidator(_megabytes)] | None = None
    """Such as `32GB`."""
    time: Annotated[int, BeforeValidator(_minutes)] | None = None
    """Such as `12h`."""


class TrainRequest(Request):
    """What one training asks for."""

    processes: Count | None = None
    """Processes that share each batch. Unset: one for each GPU, or one. On CPUs, several need a model without
    BatchNorm."""
    checkpoint: Annotated[float, BeforeValidator(_seconds)] | None = None
    """The time between checkpoints, such as `30m`. Unset: 10 minutes. One is also saved on SIGTERM."""
    compile: bool | None = None
    """Use `torch.compile`."""


class Requests(Settings):
    """A request for each kind of step."""

    prepare: Request = Request()
    """For reading data, and for tokenising running text."""
    train: TrainRequest = TrainRequest()
    """For training."""
    cache: Request = Request()
    """For caching features, and for the other steps that run one model and have no key of their own."""
    analyse: Request = Request()
    """For the analyses of one run, and for comparing two. The measures may use half of `memory`, or 4 GB if that is
    unset, and at most half of a GPU's."""


class Override(Requests):
    """Other requests for some runs."""

    where: dict[str, Any]
    """The runs, by their values of axes, `model` or `dataset`."""


class Resources(Requests):
    """What jobs ask of the machine or the cluster. Changing it reruns nothing."""

    overrides: list[Override] = []
    """Applied in order, key by key. A training that another starts from gets the larger of that run's request and the
    one for its own `dataset`."""
