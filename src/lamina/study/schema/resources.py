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


def _minutes(value: Any) -> int:
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) ?(m|min|h|d)", str(value)):
        return math.ceil(float(match[1]) * {"m": 1, "min": 1, "h": 60, "d": 1440}[match[2]])
    if match := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", str(value)):
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return days * 1440 + hours * 60 + minutes + math.ceil(seconds / 60)
    raise ValueError(f"{value!r} is not a time; write it with a unit, as in 30m, 12h or 2d")


class Request(Settings):
    """What one job asks for."""

    gpus: Natural | None = None
    """GPUs. With none, the job runs on the CPU."""
    threads: Count | None = None
    """CPU threads. Unset: one for training, whose last bits depend on it, and a share of the cores for the rest."""
    memory: Annotated[int, BeforeValidator(_megabytes)] | None = None
    """Such as `32GB`."""
    time: Annotated[int, BeforeValidator(_minutes)] | None = None
    """Such as `12h`."""


class Requests(Settings):
    """A request for each kind of step."""

    prepare: Request = Request()
    """For reading data."""
    train: Request = Request()
    """For training."""
    cache: Request = Request()
    """For caching features."""
    analyse: Request = Request()
    """For the analyses of one run."""
    stitch: Request = Request()
    """For stitching one pair."""


class Override(Requests):
    """Other requests for some runs."""

    where: dict[str, Any]
    """The runs, by their values of axes, `model` or `dataset`."""


class Resources(Requests):
    """What jobs ask of the machine or the cluster. Changing it reruns nothing."""

    overrides: list[Override] = []
    """Applied in order, key by key."""
