"""Time rivals in turns, and state each figure beside its target."""

import importlib
import multiprocessing
import os
import platform
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

_most_rounds: int | None = None


def run_benchmark(name: str, default_threads: bool, most_rounds: int | None) -> int:
    """Print its figures, and return how many missed their targets."""
    global _most_rounds
    _most_rounds = most_rounds
    if not default_threads:  # On one thread, CPU time is fair and survives a busy machine.
        os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))
    missed = 0
    for figure in importlib.import_module(f"benchmarks.{name}").run():
        print(f"  {figure}", flush=True)
        missed += not figure.met
    return missed


def describe_machine() -> str:
    about = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = next((line.split(": ")[1] for line in about.splitlines() if line.startswith("model name")), None)
    vectors = "AVX-512" if "avx512f" in about else "AVX2" if "avx2" in about else platform.machine()
    libraries = ", ".join(f"{library} {version(library)}" for library in ("numpy", "torch", "pyarrow", "snakemake"))
    cores = f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}"
    return f"{name or platform.processor()} ({vectors}), {cores}; {libraries}"


@dataclass(frozen=True)
class Figure:
    """A measured value, with the bounds that it should keep if it has a target."""

    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def met(self) -> bool:
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )

    def __str__(self) -> str:
        bounds = [
            f"{sign} {bound:g}" for sign, bound in ((">=", self.at_least), ("<=", self.at_most)) if bound is not None
        ]
        verdict = f"{'met' if self.met else 'MISSED'} ({', '.join(bounds)})" if bounds else ""
        return f"{self.name:<62} {self.value:>9.3g}  {verdict:<24} {self.detail}".rstrip()


@dataclass(frozen=True)
class Timings:
    """Each contender's seconds in every round, and what it returned last."""

    rounds: dict[str, list[float]]
    results: dict[str, Any]

    def seconds(self, name: str) -> float:
        return median(self.rounds[name])

    def ratio(self, numerator: str, denominator: str) -> float:
        """The median of the rounds' own ratios, so that a slow spell of the machine cancels."""
        return median(a / b for a, b in zip(self.rounds[numerator], self.rounds[denominator], strict=True))

    def describe(self, *names: str) -> str:
        return ", ".join(f"{name} {self.seconds(name):.3g} s" for name in names)


def interleaved(
    contenders: Mapping[str, Callable[[], Any]],
    rounds: int = 5,
    warm_up: bool = True,
    clock: Callable[[], float] = time.process_time,
    pause: float = 0.0,
) -> Timings:
    """Call every contender once a round, in an order that reverses each round. The default clock is CPU time."""
    results = {name: call() for name, call in contenders.items() if warm_up}
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(min(rounds, _most_rounds or rounds)):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            time.sleep(pause)
            start = clock()
            results[name] = contenders[name]()
            seconds[name].append(clock() - start)
    return Timings(seconds, results)


def peak_memory(function: Callable[..., Any], *arguments: Any) -> int:
    """The peak resident bytes of a fresh Python process that calls a module-level function. Linux only."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_peak_after, function, arguments).result()


def _peak_after(function: Callable[..., Any], arguments: tuple[Any, ...]) -> int:
    function(*arguments)
    # Not getrusage: its peak starts from that of the parent process.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(status["VmHWM"].split()[0])
