"""Timing rivals on the same inputs, in turns, so that a slow spell of the machine falls on all alike."""

import platform
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from lamina.progress import counted

T = TypeVar("T")
R = TypeVar("R")

ROUNDS = 3


@dataclass(frozen=True)
class Race(Generic[R]):
    times: NDArray[np.float64]
    """`[rivals, rounds]`: seconds for all the inputs."""
    results: list[list[R]]
    """What each rival gave for each input."""

    def seconds(self, rival: int) -> float:
        return float(np.median(self.times[rival]))

    def speedup(self, rival: int) -> float:
        """Over the first rival: the median of the rounds' own ratios."""
        return float(np.median(self.times[0] / self.times[rival]))


def race(rivals: Sequence[Callable[[T], R]], inputs: Sequence[T], device: torch.device) -> Race[R]:
    for rival in rivals:
        rival(inputs[0])
    times = np.zeros((len(rivals), ROUNDS))
    results: list[list[R]] = [[] for _ in rivals]
    for lap, (number, given) in counted(product(range(ROUNDS), enumerate(inputs)), "timing"):
        for place in np.roll(np.arange(len(rivals)), lap + number).tolist():
            start = _now(device)
            result = rivals[place](given)
            times[place, lap] += _now(device) - start
            if not lap:
                results[place].append(result)
    return Race(times, results)


def describe_clock(device: torch.device) -> str:
    """The hardware, and which time was measured on it."""
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, wall time"
    threads = torch.get_num_threads()
    return f"{platform.machine()} CPU, {'1 thread, CPU time' if threads == 1 else f'{threads} threads, wall time'}"


def _now(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    elif torch.get_num_threads() == 1:
        # Equal to wall time on an idle machine, and blind to the jobs that run beside this one.
        return time.process_time()
    return time.perf_counter()
